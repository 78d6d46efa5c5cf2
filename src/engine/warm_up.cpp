#include "engine/warm_up.hpp"

#include <algorithm>
#include <vector>

#include "engine/scheduler.hpp"

namespace longwave {

void warm_up(Backend& backend, int max_seq_length) {
  Scheduler scheduler(backend, max_seq_length);
  const auto run = [&](int requests, int prompt_length) {
    for (int i = 0; i < requests; ++i) {
      scheduler.add({.tokens = std::vector<TokenId>(prompt_length),
                     .sampling = {},
                     .stop_tokens = {},
                     .max_length = prompt_length + 1,
                     .top_logprobs = 0});
    }
    while (!scheduler.idle()) scheduler.step();
  };
  // Kernels are picked by the number of rows.
  const int longest = std::min(backend.info().max_rows, max_seq_length - 1);
  for (int length = longest; length > 0; length = length * 3 / 4) run(1, length);
  run(scheduler.slots(), 1);
}

}  // namespace longwave
