// A model's one copy on the device: plain row-major bf16 matrices, and fp32 vectors.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backends/gpu/arena.hpp"
#include "backends/gpu/driver.hpp"
#include "backends/gpu/uploader.hpp"
#include "kernels/launch.hpp"
#include "model/model.hpp"

namespace longwave::gpu {

class Weights {
 public:
  /// Lays the model out; it takes no device memory yet.
  Weights(const ModelConfig& config, int embedding_rows);
  Weights(const Weights&) = delete;
  Weights& operator=(const Weights&) = delete;

  void upload(Driver& driver, const Model& model, const Uploader::Progress& on_progress);

  /// For a model with no embedding of its own: sets the first rows, from [row][hidden].
  void write_embedding(Driver& driver, std::span<const uint16_t> rows, int hidden);

  /// The sizes are valid from the start, and the pointers after upload(). The matrices and the
  /// products' inputs are the caller's to set.
  [[nodiscard]] const kernels::DeviceModel& view() const { return view_; }

  /// The products' matrices, as the narrow or the wide kernel tiles them.
  [[nodiscard]] const wave::Matrix* matrices(bool wide) const { return tiled_[wide ? 1 : 0]; }

  [[nodiscard]] const wave::Bf16* layer_matrix(TaskKind kind, int64_t layer) const {
    const kernels::Product& product = view_.product(kind);
    return matrices_[kernels::product_index(kind)] + layer * product.layer_rows * product.cols;
  }

  [[nodiscard]] int64_t bytes() const { return arena_.bytes(); }
  [[nodiscard]] int64_t bytes_per_step() const { return product_bytes_; }

 private:
  void reserve_product(TaskKind kind, int layers, int rows, int cols, bool has_bias);
  void upload_product(Driver& driver, Uploader& uploader, const Model& model, TaskKind kind);
  void upload_vectors(Driver& driver, const Model& model);

  kernels::DeviceModel view_{};
  std::array<wave::Matrix*, 2> tiled_{};
  Arena arena_;
  std::array<wave::Bf16*, kernels::kProducts> matrices_{};
  std::array<float*, kernels::kProducts> biases_{};
  wave::Bf16* embedding_ = nullptr;  // unless the head is tied to it
  float* norms_ = nullptr;
  float* qk_norms_ = nullptr;
  uint64_t* rope_turns_ = nullptr;
  int64_t product_bytes_ = 0;
};

}  // namespace longwave::gpu
