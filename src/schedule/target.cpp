#include "schedule/target.hpp"

#include <algorithm>
#include <stdexcept>
#include <vector>

namespace longwave::schedule {
namespace {

using enum Element;

constexpr std::array<std::string_view, 5> kElementNames{"bf16", "f16", "f32", "fp8", "i8"};

// A CDNA compute unit has four matrix cores, so these are a quarter of one instruction's cycles.
// The 16 x 16 forms come first: they have the same rate and fit more tiles.
constexpr MatrixInstruction kCdna2[] = {
    {kBf16, 16, 16, 16, 8}, {kBf16, 32, 32, 8, 16}, {kF16, 16, 16, 16, 8}, {kF16, 32, 32, 8, 16},
    {kF32, 16, 16, 4, 8},   {kF32, 32, 32, 2, 16},  {kI8, 16, 16, 16, 8},  {kI8, 32, 32, 8, 16}};
constexpr MatrixInstruction kCdna3[] = {
    {kBf16, 16, 16, 16, 4}, {kBf16, 32, 32, 8, 8}, {kF16, 16, 16, 16, 4}, {kF16, 32, 32, 8, 8},
    {kF32, 16, 16, 4, 8},   {kF32, 32, 32, 2, 16}, {kFp8, 16, 16, 32, 4}, {kFp8, 32, 32, 16, 8},
    {kI8, 16, 16, 32, 4},   {kI8, 32, 32, 16, 8}};
constexpr MatrixInstruction kCdna4[] = {
    {kBf16, 16, 16, 32, 4}, {kBf16, 32, 32, 16, 8}, {kBf16, 16, 16, 16, 4}, {kBf16, 32, 32, 8, 8},
    {kF16, 16, 16, 32, 4},  {kF16, 32, 32, 16, 8},  {kF16, 16, 16, 16, 4},  {kF16, 32, 32, 8, 8},
    {kF32, 16, 16, 4, 8},   {kF32, 32, 32, 2, 16},  {kFp8, 16, 16, 32, 4},  {kFp8, 32, 32, 16, 8},
    {kI8, 16, 16, 64, 4},   {kI8, 32, 32, 32, 8},   {kI8, 16, 16, 32, 4},   {kI8, 32, 32, 16, 8}};
// Its f32 form rounds the operands to tf32.
constexpr MatrixInstruction kHopper[] = {{kBf16, 64, 8, 16, 4},
                                         {kF16, 64, 8, 16, 4},
                                         {kF32, 64, 8, 8, 4},
                                         {kFp8, 64, 8, 32, 4},
                                         {kI8, 64, 16, 32, 8}};

// mma.sync, with sums in fp32. GeForce cards run that at half the rate of their data centre twins.
// A B200's full rate needs another instruction, so it is given an A100's here.
constexpr MatrixInstruction kAmpere[] = {
    {kBf16, 16, 8, 16, 2}, {kF16, 16, 8, 16, 2}, {kF32, 16, 8, 8, 2}, {kI8, 16, 8, 32, 2}};
constexpr std::array<MatrixInstruction, 5> mma_sync(int cycles, int integer_cycles) {
  return {{{kBf16, 16, 8, 16, cycles},
           {kF16, 16, 8, 16, cycles},
           {kF32, 16, 8, 8, cycles},
           {kFp8, 16, 8, 32, cycles},
           {kI8, 16, 8, 32, integer_cycles}}};
}
constexpr auto kGeForce = mma_sync(8, 4);
constexpr auto kAda = mma_sync(4, 4);
constexpr auto kBlackwell = mma_sync(2, 2);

// On CDNA a load holds registers until it is stored, so it is given one pass through the loop. On
// Hopper it holds only a buffer, and is given more.
constexpr Issue kCdnaIssue{.units = {2, 2, 1, 4, 1}, .delays = {2, 2, 1, 1, 1, 1, 1, 0}};
constexpr Issue kHopperIssue{.units = {2, 4, 1, 4, 1}, .delays = {2, 2, 0, 1, 1, 1, 1, 0}};

// Fitted to AITER's 8-bit kernels on an MI300X, and to this compiler's bf16 kernels on an H100.
constexpr Rates kCdnaRates{2054, 2279, 57.6, 0.3687, 38.54, 102.5, 2.43, 0.3721, 0.01, 7588, 35.99};
constexpr Rates kHopperRates{5760,  822.7, 54.49,   0.9054, 118.4, 52.5,
                             21.94, 0.708, 0.01277, 3216,   24};

Target target_of(const Card& card) {
  if (card.is_hopper()) return {card, 128, kHopper, kHopperIssue, kHopperRates};
  std::span<const MatrixInstruction> instructions = kCdna3;
  if (card.is_nvidia()) {
    instructions = card.is_geforce() ? kGeForce : card.isa == "sm_89" ? kAda : kBlackwell;
    if (card.isa == "sm_80") instructions = kAmpere;
    // No rates have been fitted to these cards.
    return {card, 32, instructions, kHopperIssue, kHopperRates};
  }
  if (card.isa == "gfx90a") instructions = kCdna2;
  if (card.isa == "gfx950") instructions = kCdna4;
  return {card, 64, instructions, kCdnaIssue, kCdnaRates};
}

}  // namespace

Element parse_element(std::string_view name) {
  const auto* found = std::ranges::find(kElementNames, name);
  if (found == kElementNames.end()) {
    throw std::invalid_argument("the type '" + std::string(name) +
                                "' is unknown; use bf16, f16, f32, fp8 or i8");
  }
  return static_cast<Element>(found - kElementNames.begin());
}

std::string_view name_of(Element element) { return kElementNames[static_cast<size_t>(element)]; }

std::string MatrixInstruction::name() const {
  return (element == kI8 ? "i32_" : "f32_") + std::to_string(m) + "x" + std::to_string(n) + "x" +
         std::to_string(k) + "_" + std::string(element == kFp8 ? "f8" : name_of(element));
}

const Target& find_target(std::string_view name) {
  static const std::vector<Target> kTargets = [] {
    std::vector<Target> targets;
    for (const Card& card : cards()) targets.push_back(target_of(card));
    return targets;
  }();
  return kTargets[&find_card(name) - cards().data()];
}

}  // namespace longwave::schedule
