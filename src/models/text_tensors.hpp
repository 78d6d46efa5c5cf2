// Where a text model's tensors come from: a checkpoint, or seeds.
#pragma once

#include <string>
#include <vector>

#include "checkpoint/checkpoint.hpp"
#include "models/builder.hpp"
#include "models/config.hpp"

namespace longwave {

inline constexpr const char* kEmbeddingName = "model.embed_tokens.weight";
inline constexpr const char* kHeadName = "lm_head.weight";

/// Whether two whole tensors lie in files with the same bytes.
bool same_values(const Tensor& a, const Tensor& b);

/// Synthetic ones, quantised as the config says. That must outlive the result.
TensorSource seeded_tensors(const Config& config);

/// The text model's part of a checkpoint. Each matrix is as quantised as the files have it.
class TextTensors {
 public:
  /// Both must outlive it.
  TextTensors(Checkpoint& checkpoint, const Config& config);

  TensorSource source();

  /// A weight with no place in the model means that the config describes another model.
  void refuse_left_overs(const std::string& folder, bool layers_cut) const;

 private:
  Tensor take(const std::string& name, const std::string& stored, const Shape& shape);
  Tensor take_head(const Tensor& embedding, bool tied);
  std::vector<Tensor> take_blocks(const std::string& stored, const Shape& shape, int parts);
  void pass_over(const std::string& start);
  [[nodiscard]] std::string stored_name(const std::string& name) const;
  [[nodiscard]] bool has(const std::string& stored) const;

  Checkpoint& checkpoint_;
  const Config& config_;
  std::string prefix_;
  std::string head_ = kHeadName;
};

}  // namespace longwave
