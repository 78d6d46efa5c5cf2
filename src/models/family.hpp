// A family is one file in families/, and one line of families.cpp.
#pragma once

#include <span>
#include <string_view>

namespace longwave {

class Builder;

struct Family {
  std::string_view model_type;
  /// A JSON object: what its class in Transformers assumes for an absent field.
  std::string_view defaults;
  void (*build)(Builder& model);
  bool has_experts = false;
  bool recurrent = false;  ///< Whether its layers are of full and of linear attention.
  bool has_mtp = false;  ///< Whether checkpoints have one more layer, under "mtp.", to draft with.
};

/// A checkpoint whose config nests a family's, under `text_config`. Only that part is loaded.
struct Multimodal {
  std::string_view model_type;
  std::string_view text_defaults;  ///< These come before the family's own.
};

std::span<const Family* const> families();
std::span<const Multimodal* const> multimodal_families();

}  // namespace longwave
