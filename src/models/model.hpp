// A checked model: its graph, with a view of each weight that the config calls for.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.hpp"

namespace longwave {

struct Model : Graph {
  std::vector<int32_t> eos_token_ids{};   ///< Of generation_config.json and config.json together.
  std::vector<std::string> notes{};       ///< What the user should be told.
  std::shared_ptr<const void> storage{};  ///< Keeps the files mapped.
};

/// As in EngineOptions.
struct ModelOptions {
  std::string overrides{};  ///< A JSON object that amends config.json, or empty.
  int max_seq_length = 0;
  std::string lora{};  ///< Merged after any adapter that lies beside the weights.
  std::string quantization{};
  bool dummy = false;  ///< Seeded weights, quantised as the config says, stand for a folder's own.
  bool experts_on_host = false;  ///< EngineOptions::cpu_moe.
};

/// Opens a checkpoint's folder, or "synthetic:NAME". It reads headers and scales only. Throws
/// std::invalid_argument, naming the file and the field at fault.
Model load_model(const std::string& source, const ModelOptions& options = {});

inline Model load_model(const std::string& source, std::string_view overrides,
                        int max_seq_length = 0) {
  return load_model(source,
                    {.overrides = std::string(overrides), .max_seq_length = max_seq_length});
}

/// The same from the text of a config.json, with synthetic weights.
Model model_of_config(std::string_view json, const ModelOptions& options = {});

}  // namespace longwave
