#include "checkpoint/checkpoint.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <set>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "checkpoint/json.hpp"

namespace longwave {
namespace {

namespace fs = std::filesystem;

constexpr const char* kGgufAdvice =
    " is in GGUF, which is not supported; choose the safetensors checkpoint that it was made from";

bool is_present(const fs::path& path) {
  std::error_code error;
  return fs::exists(path, error);
}

bool holds_extension(const fs::path& folder, const char* extension) {
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().extension() == extension) return true;
  }
  return false;
}

std::set<fs::path> list_shards(const fs::path& index) {
  const Json object = parse_json_object(MappedFile(index).text(), index.string());
  const Fields fields(object, index.string());
  const Fields weight_map = fields.object("weight_map");
  if (fields.raw("weight_map").empty()) fields.reject("weight_map", "; it must list the tensors");
  std::set<fs::path> shards;
  for (const auto& item : fields.raw("weight_map").items()) {
    const fs::path name = weight_map.text(item.key());
    if (name.has_parent_path())
      weight_map.reject(item.key(), "; a shard must lie beside its index");
    shards.insert(index.parent_path() / name);
  }
  return shards;
}

std::set<fs::path> list_weight_files(const fs::path& folder) {
  const fs::path single = folder / "model.safetensors";
  const fs::path index = folder / "model.safetensors.index.json";
  if (is_present(single)) return {single};
  if (is_present(index)) return list_shards(index);
  if (holds_extension(folder, ".gguf")) throw std::invalid_argument(folder.string() + kGgufAdvice);
  const bool pickled = holds_extension(folder, ".bin") || holds_extension(folder, ".pth");
  throw std::invalid_argument(
      folder.string() + " has neither model.safetensors nor model.safetensors.index.json" +
      (pickled ? "; PyTorch's pickled weights are not read, so save them as safetensors" : ""));
}

}  // namespace

void check_checkpoint_folder(const fs::path& folder) {
  if (is_present(folder / "config.json")) return;
  if (folder.extension() == ".gguf" || holds_extension(folder, ".gguf")) {
    throw std::invalid_argument(folder.string() + kGgufAdvice);
  }
  std::error_code error;
  const bool is_folder = fs::is_directory(folder, error);
  if (error) throw std::invalid_argument("cannot read " + folder.string() + ": " + error.message());
  throw std::invalid_argument(folder.string() + (is_folder ? " has no config.json" : " is a file") +
                              "; give the folder that holds config.json and the weights");
}

Checkpoint::Checkpoint(fs::path folder) : folder_(std::move(folder)) {
  for (const fs::path& path : list_weight_files(folder_)) add_file(path);
}

void Checkpoint::add_file(const fs::path& path) {
  const MappedFile& file = files_.emplace_back(path);
  for (auto& [name, stored] : parse_safetensors(file.bytes(), path.string())) {
    const auto [entry, added] = entries_.emplace(name, Entry{std::move(stored), path.string()});
    if (!added) {
      throw std::invalid_argument(entry->second.file + " and " + path.string() + " both hold " +
                                  name + "; they are not shards of one checkpoint");
    }
  }
}

const StoredTensor* Checkpoint::find(const std::string& name) const {
  const auto found = entries_.find(name);
  return found != entries_.end() ? &found->second.stored : nullptr;
}

const StoredTensor& Checkpoint::take_entry(const std::string& name) {
  if (!has(name)) {
    throw std::invalid_argument(folder_.string() + ": config.json calls for " + name +
                                ", which the weights lack");
  }
  pass_over(name);
  return *find(name);
}

Tensor Checkpoint::take(const std::string& name, const Shape& shape) {
  const StoredTensor& stored = take_entry(name);
  Tensor tensor;
  if (stored.dtype == "F32") {
    tensor.dtype = DType::kF32;
  } else if (stored.dtype == "F16") {
    tensor.dtype = DType::kF16;
  } else if (stored.dtype != "BF16") {
    reject(name, "has type " + stored.dtype +
                     "; it must be BF16, F16 or F32, since no config says how it is quantised");
  }
  if (stored.shape != shape) reject_shape(name, shape);
  tensor.rows = std::accumulate(shape.begin(), shape.end() - 1, int64_t{1}, std::multiplies{});
  tensor.cols = shape.back();
  tensor.data = stored.bytes.data();
  return tensor;
}

const StoredTensor& Checkpoint::take_stored(const std::string& name, Types types,
                                            const Shape& shape) {
  const StoredTensor& stored = take_entry(name);
  if (std::ranges::find(types, stored.dtype) == types.end()) {
    reject(name, "has type " + stored.dtype + ", but config.json calls for " +
                     std::string(*types.begin()));
  }
  const auto squeezed = [](Shape sizes) {
    std::erase(sizes, 1);
    return sizes;
  };
  if (squeezed(stored.shape) != squeezed(shape)) reject_shape(name, shape);
  return stored;
}

void Checkpoint::pass_over(const std::string& name) {
  if (has(name)) entries_.at(name).taken = true;
}

void Checkpoint::reject(const std::string& name, const std::string& complaint) const {
  throw std::invalid_argument(entries_.at(name).file + ": " + name + " " + complaint);
}

void Checkpoint::reject_shape(const std::string& name, const Shape& wanted) const {
  reject(name,
         "has shape " + quote(find(name)->shape) + ", but config.json calls for " + quote(wanted));
}

std::vector<std::string> Checkpoint::left_over() const {
  std::vector<std::string> names;
  for (const auto& [name, entry] : entries_) {
    if (!entry.taken) names.push_back(name);
  }
  return names;
}

}  // namespace longwave
