// Which kernels an NVIDIA card gets, for cards that are not here.
#include <gmock/gmock.h>

#include "cards/cards.hpp"
#include "cards/nvidia.hpp"

namespace longwave {
namespace {

constexpr int kKiB = 1024;
constexpr NvidiaBuild kBoth{.hopper = true, .portable = true};
constexpr NvidiaCard kH100{9, 0, 132, 227 * kKiB};
constexpr NvidiaCard kRtx4090{8, 9, 128, 99 * kKiB};

std::string refusal(const NvidiaCard& card, const NvidiaSettings& settings = {},
                    NvidiaBuild build = kBoth) {
  try {
    choose_use(card, settings, build);
    return {};
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

TEST(NvidiaCards, OfTheTableAreUsedWhole) {
  for (const Card& card : cards()) {
    if (!card.is_nvidia()) continue;
    const int capability = std::stoi(std::string(card.isa.substr(3)));
    const NvidiaUse use = choose_use(
        {capability / 10, capability % 10, card.compute_units, card.shared_bytes}, {}, kBoth);
    EXPECT_EQ(use, (NvidiaUse{!card.is_hopper(), card.compute_units, card.shared_bytes}))
        << card.name;
  }
}

TEST(NvidiaCards, HopperStandsInForAnother) {
  EXPECT_EQ(choose_use(kH100, {"sm80", "99", "76"}, kBoth), (NvidiaUse{true, 76, 99 * kKiB}));
  EXPECT_TRUE(choose_use(kH100, {}, {.hopper = false, .portable = true}).portable);
}

TEST(NvidiaCards, ThatCannotBeUsedAreToldWhy) {
  using testing::HasSubstr;
  EXPECT_THAT(refusal({7, 5, 40, 64 * kKiB}), HasSubstr("capability is 7.5"));
  EXPECT_THAT(refusal({8, 0, 1, 163 * kKiB}), HasSubstr("has 1 of its multiprocessors"));
  EXPECT_THAT(refusal(kRtx4090, {}, {.hopper = true, .portable = false}),
              HasSubstr("only Hopper's"));
  EXPECT_THAT(refusal(kRtx4090, {.arch = "sm90"}), HasSubstr("LONGWAVE_CUDA_ARCH is 'sm90'"));
  EXPECT_THAT(refusal(kH100, {.arch = "ampere"}), HasSubstr("use sm80 or sm90"));
  EXPECT_THAT(refusal(kH100, {.shared_kb = "99"}), HasSubstr("needs LONGWAVE_CUDA_ARCH"));
  for (const char* size : {"98", "228", "99K", "-1"})
    EXPECT_THAT(refusal(kH100, {"sm80", size}), HasSubstr("from 99 to 227")) << size;
  EXPECT_THAT(refusal(kRtx4090, {.workers = "129"}), HasSubstr("from 2 to 128"));
}

}  // namespace
}  // namespace longwave
