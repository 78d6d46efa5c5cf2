// The list of families.
#include <array>

#include "models/family.hpp"

namespace longwave {

extern const Family kGemma2;
extern const Family kGemma3;
extern const Family kGemma4;
extern const Family kGlm4Moe;
extern const Family kGptOss;
extern const Family kGranite;
extern const Family kGraniteMoe;
extern const Family kLlama;
extern const Family kMinistral;
extern const Family kMinistral3;
extern const Family kMistral;
extern const Family kMixtral;
extern const Family kOlmo2;
extern const Family kOlmo3;
extern const Family kPhi3;
extern const Family kQwen2;
extern const Family kQwen3;
extern const Family kQwen35MoeText;
extern const Family kQwen35Text;
extern const Family kQwen3Moe;
extern const Family kQwen3Next;
extern const Family kQwen3VlText;
extern const Family kSmolLm3;

extern const Multimodal kGemma3Multimodal;
extern const Multimodal kGemma4Multimodal;
extern const Multimodal kMistral3;
extern const Multimodal kQwen35;
extern const Multimodal kQwen35Moe;
extern const Multimodal kQwen3Vl;

std::span<const Family* const> families() {
  static constexpr std::array kFamilies{
      &kGemma2,     &kGemma3,   &kGemma4,    &kGlm4Moe,     &kGptOss,  &kGranite,
      &kGraniteMoe, &kLlama,    &kMinistral, &kMinistral3,  &kMistral, &kMixtral,
      &kOlmo2,      &kOlmo3,    &kPhi3,      &kQwen2,       &kQwen3,   &kQwen35MoeText,
      &kQwen35Text, &kQwen3Moe, &kQwen3Next, &kQwen3VlText, &kSmolLm3,
  };
  return kFamilies;
}

std::span<const Multimodal* const> multimodal_families() {
  static constexpr std::array kFamilies{&kGemma3Multimodal, &kGemma4Multimodal, &kMistral3,
                                        &kQwen35,           &kQwen35Moe,        &kQwen3Vl};
  return kFamilies;
}

}  // namespace longwave
