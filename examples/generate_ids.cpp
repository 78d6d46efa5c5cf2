// Continues a prompt of token ids, printing each new id as it arrives.
//
//   generate_ids synthetic:qwen3-0.6b 9707 11 1879
#include <exception>
#include <iostream>
#include <longwave/engine.hpp>
#include <stdexcept>
#include <string>
#include <vector>

int main(int argc, char** argv) try {
  if (argc < 3) throw std::invalid_argument("usage: generate_ids MODEL ID...");
  std::vector<longwave::TokenId> prompt;
  for (int i = 2; i < argc; ++i) prompt.push_back(std::stoi(argv[i]));

  longwave::Engine engine(argv[1]);
  for (const std::string& note : engine.info().notes) std::cerr << note << '\n';

  longwave::SamplingParams greedy;
  greedy.temperature = 0;
  greedy.max_tokens = 16;
  engine.submit(prompt, greedy);
  while (!engine.idle()) {
    for (const longwave::TokenEvent& event : engine.step()) {
      if (event.finish == longwave::FinishReason::kError) throw std::runtime_error(event.error);
      std::cout << event.token << ' ' << std::flush;
    }
  }
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
