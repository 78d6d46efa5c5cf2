// A program's one copy on the device: matrices in their formats, and fp32 vectors.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "abi/launch.hpp"
#include "devices/gpu/arena.hpp"
#include "devices/gpu/driver.hpp"
#include "devices/gpu/matrix_stack.hpp"
#include "devices/gpu/uploader.hpp"
#include "graph/program.hpp"
#include "longwave/expert_stats.hpp"

namespace longwave::gpu {

class Weights {
 public:
  /// Lays the program out; it takes no device memory yet. One that starts with an input gets room
  /// for `input_rows` of it. `format` is for the matrices that are not quantised.
  Weights(const Program& program, int input_rows, WeightFormat format);
  /// For a pass of a draft, which shares its target's embedding and head where they are the same.
  Weights(const Program& program, int input_rows, const Weights& target);
  Weights(const Weights&) = delete;
  Weights& operator=(const Weights&) = delete;

  void upload(Driver& driver, const Uploader::Progress& on_progress);

  /// Sets the first rows of the input, from [row][hidden].
  void write_input(Driver& driver, std::span<const uint16_t> rows);

  struct Rows {
    wave::Bf16* values;
    int stride;
  };
  /// For kernels that fill the input, or Operand::kJoined. Both start as zeros.
  [[nodiscard]] Rows input() const { return {table_, view_.hidden_stride}; }
  [[nodiscard]] Rows joined() const { return {joined_, joined_stride_}; }

  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] bool embeds_with(const Tensor& table) const;

  /// The sizes are valid from the start, and the pointers after upload(). The matrices, the GEMMs'
  /// inputs, the caches and the states are the caller's to set.
  [[nodiscard]] const kernels::DeviceModel& view() const { return view_; }

  /// The GEMMs' matrices, as the narrow or the wide kernel tiles them.
  [[nodiscard]] const wave::Matrix* matrices(bool wide) const { return tiled_[wide ? 1 : 0]; }

  [[nodiscard]] const MatrixStack& stack(int op) const {
    return op == borrowed_head_ ? lender_->head() : stacks_[op];
  }

  [[nodiscard]] bool packs() const { return format_ == WeightFormat::kPacked; }
  [[nodiscard]] PackingReport packing() const;
  [[nodiscard]] bool has_quantised() const;
  /// Of blocks, on a chip whose tiles are deep.
  [[nodiscard]] int deepest_tile_bytes() const;

  /// Kernels count there what they read of the experts.
  [[nodiscard]] const kernels::ExpertCounters& expert_counters() const { return expert_counters_; }
  /// As far as the device has got.
  [[nodiscard]] ExpertStats expert_stats() const;

  /// Until upload(), these take it that every matrix packs well.
  [[nodiscard]] int64_t bytes() const { return arena_.bytes() + stack_bytes() + screen_bytes(); }
  /// What a step must read at the least, which is when it screens its head.
  [[nodiscard]] int64_t bytes_per_step() const;
  /// What it reads for one more expert in every layer.
  [[nodiscard]] int64_t expert_bytes() const;
  /// The most that upload() takes beside bytes().
  [[nodiscard]] int64_t loading_bytes() const;

 private:
  Weights(const Program& program, int input_rows, WeightFormat format, const Weights* lender);

  [[nodiscard]] const MatrixStack& head() const { return stack(program_.head()->op); }
  [[nodiscard]] bool borrows_table() const;
  /// Of an embedding that it holds for itself.
  [[nodiscard]] int64_t table_rows() const;
  /// What a step reads for its head, at the least.
  [[nodiscard]] int64_t head_bytes() const;
  [[nodiscard]] bool multiplies(int op) const { return (view_.gemm_ops >> op & 1) != 0; }
  [[nodiscard]] int64_t stack_bytes() const;
  [[nodiscard]] int64_t screen_bytes() const { return screen_arena_.bytes(); }

  /// upload() points `target` at a copy of `values`.
  template <class T>
  void hold(const T*& target, std::vector<T> values);
  void hold_op_vectors(int op);
  void hold_expert_vectors(int op);
  void hold_norm_vectors(int op);
  void hold_attention_vectors(int op);
  void hold_recurrent_vectors();
  void upload_stack(Driver& driver, Uploader& uploader, int op);
  void describe_gemm(Driver& driver, int op);
  void make_screen(Driver& driver);

  const Program& program_;
  WeightFormat format_;
  const Weights* lender_;  // a draft's target
  int borrowed_head_ = kernels::kNoOp;
  kernels::DeviceModel view_;
  std::array<wave::Matrix*, 2> tiled_{};
  Arena arena_;
  std::vector<std::function<void(Driver&)>> vector_uploads_;
  std::vector<MatrixStack> stacks_;  // by op; empty for one that is no GEMM, or is borrowed
  int64_t recurrent_bytes_ = 0;      // of those layers' small matrices
  Arena screen_arena_;
  wave::BytePlane* screen_ = nullptr;
  kernels::ScreenRow* screen_rows_ = nullptr;
  kernels::ExpertCounters expert_counters_{};
  Allocation host_counts_;
  wave::Bf16* table_ = nullptr;  // unless the head is tied to it
  wave::Bf16* layer_table_ = nullptr;
  wave::Bf16* joined_ = nullptr;
  int joined_stride_ = 0;
};

}  // namespace longwave::gpu
