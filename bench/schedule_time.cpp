// Times the modulo scheduler on random loops of 500 ops.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

#include "schedule/checker.hpp"
#include "schedule/graphs.hpp"
#include "schedule/modulo.hpp"

int main() {
  using namespace longwave::schedule;
  using Clock = std::chrono::steady_clock;
  std::vector<double> times_ms;
  double worst_ratio = 1;
  for (unsigned seed = 0; seed < 21; ++seed) {
    const Graph graph = test::random_graph(seed, 500, 500);
    const Clock::time_point start = Clock::now();
    const Schedule schedule = modulo_schedule(graph);
    times_ms.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
    if (const std::string fault = check(graph, schedule); !fault.empty()) {
      std::printf("seed %u: %s\n", seed, fault.c_str());
      return 1;
    }
    const double bound = std::max(resource_bound(graph), recurrence_bound(graph));
    worst_ratio = std::max(worst_ratio, schedule.interval / bound);
  }
  std::ranges::sort(times_ms);
  std::printf("%zu loops: median %.1f ms, at most %.1f ms; intervals at most %.3f x their bound\n",
              times_ms.size(), times_ms[times_ms.size() / 2], times_ms.back(), worst_ratio);
}
