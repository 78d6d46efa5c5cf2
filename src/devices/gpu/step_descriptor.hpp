// Tells the megakernel what changes from step to step: the rows, the outputs and attention's items.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "abi/launch.hpp"
#include "devices/gpu/arena.hpp"
#include "devices/gpu/driver.hpp"

namespace longwave::gpu {

/// Of its logits.
bool needs_only_the_largest(const Output& output);

/// A copy, in `storage`. The kernels read an input as an embedding whose tokens are the rows'
/// numbers.
std::span<const Row> numbered(std::span<const Row> rows, std::vector<Row>& storage);

/// How many of the first rows are of sequences that have at most `most` each.
int leading_rows(std::span<const Row> rows, int most);

void describe_states(std::span<const Row> rows, std::span<kernels::RowStates> states);

kernels::StepOutput step_output(std::span<const Row> rows, std::span<const Output> outputs,
                                size_t index);

/// How attention is cut into items.
struct ItemRule {
  int pages_per_split;
  int query_groups = 1;  ///< The most of an item.
};

/// The most rows of a sequence that one item can serve, in all of `attentions`.
int rows_of_item(std::span<const kernels::DeviceAttention> attentions, int query_groups);

bool sees_ahead(std::span<const kernels::DeviceAttention> attentions);

class StepDescriptors {
 public:
  /// A launch must be over by the time that this many more have been described.
  static constexpr int kLiveLaunches = 64;

  /// Reserves their room in `arena`.
  StepDescriptors(Driver& driver, Arena& arena);
  StepDescriptors(const StepDescriptors&) = delete;
  StepDescriptors& operator=(const StepDescriptors&) = delete;

  /// Queues the upload of a step's arrays, and returns all of it but its tokens and its appending
  /// shares.
  kernels::Step describe(std::span<const Row> rows, std::span<const Output> outputs,
                         std::span<const kernels::DeviceAttention> attentions, ItemRule rule);

 private:
  Driver& driver_;
  Allocation host_;
  std::byte* device_ = nullptr;
  uint64_t described_ = 0;
};

}  // namespace longwave::gpu
