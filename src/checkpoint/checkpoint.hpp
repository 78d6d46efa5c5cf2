// The weight files of a checkpoint's folder, single or sharded, as one set of named tensors.
#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/mapped_file.hpp"
#include "checkpoint/safetensors.hpp"
#include "checkpoint/tensor.hpp"

namespace longwave {

/// [outputs, inputs] for a matrix, [size] for a vector. A stack of matrices, [count, rows, cols],
/// is taken as one matrix that has all their rows.
using Shape = std::vector<int64_t>;

/// Throws std::invalid_argument unless `folder` is a folder that holds a config.json.
void check_checkpoint_folder(const std::filesystem::path& folder);

class Checkpoint {
 public:
  using Types = std::initializer_list<std::string_view>;

  explicit Checkpoint(std::filesystem::path folder);

  [[nodiscard]] bool has(const std::string& name) const { return entries_.contains(name); }

  /// Null if there is none.
  [[nodiscard]] const StoredTensor* find(const std::string& name) const;

  /// A view that lives as long as this object. Throws std::invalid_argument if the tensor is
  /// missing, has another shape or is not a float.
  Tensor take(const std::string& name, const Shape& shape);

  /// The same for a tensor of one of `types`. Its dimensions of size 1 do not count, since the
  /// makers of quantised checkpoints differ on those.
  const StoredTensor& take_stored(const std::string& name, Types types, const Shape& shape);

  /// Counts it as taken, if it is there.
  void pass_over(const std::string& name);

  /// Throws std::invalid_argument: "FILE: NAME `complaint`".
  [[noreturn]] void reject(const std::string& name, const std::string& complaint) const;

  /// The tensors that were never taken.
  [[nodiscard]] std::vector<std::string> left_over() const;

 private:
  struct Entry {
    StoredTensor stored;
    std::string file;
    bool taken = false;
  };

  void add_file(const std::filesystem::path& path);
  const StoredTensor& take_entry(const std::string& name);
  [[noreturn]] void reject_shape(const std::string& name, const Shape& wanted) const;

  std::filesystem::path folder_;
  std::vector<MappedFile> files_;
  std::map<std::string, Entry> entries_;
};

}  // namespace longwave
