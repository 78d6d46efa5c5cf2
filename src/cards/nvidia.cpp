#include "cards/nvidia.hpp"

#include <charconv>
#include <cstdlib>
#include <stdexcept>

namespace longwave {
namespace {

constexpr int kBytesInKiB = 1024;
constexpr int kLeastSharedKiB = 99;
constexpr int kLeastWorkers = 2;

std::string variable(const char* name) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr ? text : "";
}

int capped(const std::string& name, const std::string& text, int least, int most) {
  if (text.empty()) return most;
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && end == text.data() + text.size() && value >= least && value <= most)
    return value;
  throw std::runtime_error(name + " is '" + text + "'; for this card it must be from " +
                           std::to_string(least) + " to " + std::to_string(most));
}

bool takes_portable(const NvidiaCard& card, const std::string& arch, NvidiaBuild build) {
  const bool hopper = card.major == 9 && card.minor == 0;
  if (arch.empty()) return !hopper || !build.hopper;
  if (arch == "sm80" || (arch == "sm90" && hopper && build.hopper)) return arch == "sm80";
  throw std::runtime_error("LONGWAVE_CUDA_ARCH is '" + arch + "'; use sm80" +
                           (hopper && build.hopper ? " or sm90" : "") + ", or leave it unset");
}

}  // namespace

NvidiaSettings NvidiaSettings::from_environment() {
  return {variable("LONGWAVE_CUDA_ARCH"), variable("LONGWAVE_CUDA_SHARED_KB"),
          variable("LONGWAVE_CUDA_WORKERS")};
}

NvidiaUse choose_use(const NvidiaCard& card, const NvidiaSettings& settings, NvidiaBuild build) {
  if (card.major < 8) {
    throw std::runtime_error("its compute capability is " + std::to_string(card.major) + "." +
                             std::to_string(card.minor) +
                             ", and the kernels need 8.0 or later (A100, RTX 30 series)");
  }
  if (card.shared_bytes < kLeastSharedKiB * kBytesInKiB || card.multiprocessors < kLeastWorkers) {
    throw std::runtime_error(
        "this process has " + std::to_string(card.multiprocessors) +
        " of its multiprocessors, with " + std::to_string(card.shared_bytes / kBytesInKiB) +
        " KB of shared memory, and the kernels need " + std::to_string(kLeastWorkers) + " with " +
        std::to_string(kLeastSharedKiB));
  }
  const bool portable = takes_portable(card, settings.arch, build);
  if (portable && !build.portable) {
    throw std::runtime_error(
        "this build has only Hopper's own kernels; build again with LONGWAVE_CUDA_TARGETS='80;90'");
  }
  if (!portable && !settings.shared_kb.empty())
    throw std::runtime_error("LONGWAVE_CUDA_SHARED_KB needs LONGWAVE_CUDA_ARCH=sm80");
  return {.portable = portable,
          .workers = capped("LONGWAVE_CUDA_WORKERS", settings.workers, kLeastWorkers,
                            card.multiprocessors),
          .shared_bytes = kBytesInKiB * capped("LONGWAVE_CUDA_SHARED_KB", settings.shared_kb,
                                               kLeastSharedKiB, card.shared_bytes / kBytesInKiB)};
}

}  // namespace longwave
