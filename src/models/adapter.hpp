// A PEFT adapter, whose low-rank updates are added to the weights as they are read.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/json.hpp"
#include "checkpoint/mapped_file.hpp"

namespace longwave {

/// Everything throws std::invalid_argument, naming the file, at what cannot be merged.
class Adapter {
 public:
  static bool is_in(const std::filesystem::path& folder);
  explicit Adapter(const std::filesystem::path& folder);

  /// What becomes of the tensor that a text model calls `name`. It lives as long as this object.
  Tensor adapt(const std::string& name, const Tensor& tensor);

  /// How many quantised matrices it has changed.
  [[nodiscard]] int dequantised() const { return dequantised_; }

  /// Once the model has taken its tensors. With `layers_cut`, it lacks all but its first layers.
  void refuse_left_overs(bool layers_cut) const;

 private:
  std::optional<Tensor> take(const std::string& name);
  [[nodiscard]] float scale_of(const std::string& module, int64_t rank) const;

  std::string config_path_;
  std::string weights_path_;
  Json config_;
  std::optional<MappedFile> file_;
  std::map<std::string, StoredTensor> left_;  // by the text model's names
  int dequantised_ = 0;
};

}  // namespace longwave
