#include "models/rope.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include "models/config.hpp"

namespace longwave {
namespace {

constexpr double kFullTurn = 2 * std::numbers::pi;

/// Moves `frequency` a `share` (clamped to [0, 1]) of the way to frequency / factor.
void slow_down(double& frequency, double factor, double share) {
  frequency = std::lerp(frequency, frequency / factor, std::clamp(share, 0.0, 1.0));
}

int trained_positions(const Fields& parameters, const ResolvedRope& resolved) {
  return parameters.integer("original_max_position_embeddings", 1, kMaxPositions,
                            resolved.max_positions);
}

/// Slows the features that turned only a few times over the trained context.
void scale_llama3(const Fields& parameters, ResolvedRope& resolved) {
  const double factor = parameters.positive("factor");
  const double few_turns = parameters.positive("low_freq_factor");
  const double many_turns = parameters.positive("high_freq_factor");
  if (many_turns <= few_turns) {
    parameters.reject("high_freq_factor", "; it must be more than low_freq_factor");
  }
  const int trained = trained_positions(parameters, resolved);
  for (double& frequency : resolved.rope.inverse_frequencies) {
    const double turns = trained * frequency / kFullTurn;
    slow_down(frequency, factor, (many_turns - turns) / (many_turns - few_turns));
  }
}

/// YaRN's optional numbers are unset when they are zero, too.
double nonzero_or(const Fields& parameters, const std::string& key, double fallback) {
  return parameters.raw(key) == 0 ? fallback : parameters.positive(key, fallback);
}

double yarn_magnitude(const Fields& parameters, double factor) {
  const auto gain = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
  };
  const double numerator = nonzero_or(parameters, "mscale", 0);
  const double denominator = nonzero_or(parameters, "mscale_all_dim", 0);
  const bool has_ratio = numerator > 0 && denominator > 0;
  return parameters.positive("attention_factor",
                             has_ratio ? gain(numerator) / gain(denominator) : gain(1));
}

/// As llama3, but the ramp is linear in the feature's index, and scores are sharpened.
void scale_yarn(const Fields& parameters, double base, ResolvedRope& resolved) {
  const auto pairs = static_cast<int>(resolved.rope.inverse_frequencies.size());
  const double trained = trained_positions(parameters, resolved);
  const double factor = parameters.positive("factor", resolved.max_positions / trained);
  const auto feature_that_makes = [&](double turns) {
    return pairs * std::log(trained / (turns * kFullTurn)) / std::log(base);
  };
  double first = feature_that_makes(nonzero_or(parameters, "beta_fast", 32));
  double last = feature_that_makes(nonzero_or(parameters, "beta_slow", 1));
  if (parameters.flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1.0);
  const double ramp = first == last ? 0.001 : last - first;
  for (int i = 0; i < pairs; ++i) {
    slow_down(resolved.rope.inverse_frequencies[i], factor, (i - first) / ramp);
  }
  resolved.rope.magnitude = static_cast<float>(yarn_magnitude(parameters, factor));
  resolved.max_positions =
      static_cast<int>(std::clamp<double>(trained * factor, resolved.max_positions, kMaxPositions));
}

/// Transformers changes from the short factors to the long ones as a sequence outgrows the trained
/// context, which spoils its cache. Here the longest sequence that is allowed chooses for all.
void scale_longrope(const Fields& parameters, int max_seq_length, ResolvedRope& resolved) {
  const int trained = trained_positions(parameters, resolved);
  std::vector<double>& frequencies = resolved.rope.inverse_frequencies;
  const bool is_long = (max_seq_length > 0 ? max_seq_length : resolved.max_positions) > trained;
  const std::vector<double> factors = parameters.positives(is_long ? "long_factor" : "short_factor",
                                                           static_cast<int>(frequencies.size()));
  for (size_t i = 0; i < factors.size(); ++i) frequencies[i] /= factors[i];
  const double factor =
      parameters.positive("factor", static_cast<double>(resolved.max_positions) / trained);
  const double gain = factor > 1 && trained > 1 ? std::log(factor) / std::log(trained) : 0;
  resolved.rope.magnitude =
      static_cast<float>(parameters.positive("attention_factor", std::sqrt(1 + gain)));
  if (is_long && max_seq_length == 0) {
    resolved.note = "RoPE takes its factors for long contexts; a max_seq_length of " +
                    std::to_string(trained) + " or less takes those that suit short ones better";
  }
}

/// Unlike a partial RoPE, it pairs features and spaces frequencies over the whole head.
Rope proportional(const Fields& parameters, int head_dim, double base) {
  const double share = parameters.positive("partial_rotary_factor", 1);
  if (share > 1) parameters.reject("partial_rotary_factor", "; it must be at most 1");
  const double factor = parameters.positive("factor", 1);
  Rope rope{std::vector<double>(head_dim / 2)};
  for (int i = 0; i < static_cast<int>(share * head_dim / 2); ++i)
    rope.inverse_frequencies[i] = std::pow(base, -2.0 * i / head_dim) / factor;
  return rope;
}

}  // namespace

void gather_rope_parameters(Json& config, const std::string& origin) {
  const Fields fields(config, origin);
  Json gathered = Json::object();
  // Later sources win. A null rope_scaling is how an override turns scaling off.
  if (fields.is_explicit_null("rope_scaling")) gathered["rope_type"] = "default";
  for (const char* key : {"rope_theta", "partial_rotary_factor"}) {
    if (fields.has(key)) gathered[key] = fields.raw(key);
  }
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    const Fields block = fields.object(key);
    if (block.has("type")) gathered["rope_type"] = block.raw("type");
    for (const auto& item : fields.raw(key).items()) {
      if (!item.value().is_null()) gathered[item.key()] = item.value();
    }
  }
  constexpr const char* kTrainedKey = "original_max_position_embeddings";
  if (fields.has(kTrainedKey)) gathered[kTrainedKey] = fields.raw(kTrainedKey);
  config["rope_parameters"] = std::move(gathered);
}

ResolvedRope resolve_rope(const Fields& parameters, const RopeSetting& setting) {
  const double base = parameters.positive("rope_theta", setting.default_base);
  if (base <= 1) parameters.reject("rope_theta", "; it must be more than 1");
  const std::string type = parameters.text("rope_type", "default");
  if (type == "proportional")
    return {proportional(parameters, setting.head_dim, base), setting.max_positions};
  const double turning = parameters.positive("partial_rotary_factor", 1) * setting.head_dim;
  if (turning < 2 || turning > setting.head_dim || static_cast<int>(turning) % 2 != 0) {
    parameters.reject("partial_rotary_factor", "; it must leave an even number of a head's " +
                                                   std::to_string(setting.head_dim) + " features");
  }
  const int pairs = static_cast<int>(turning) / 2;
  ResolvedRope resolved{.rope = {}, .max_positions = setting.max_positions};
  for (int i = 0; i < pairs; ++i) {
    resolved.rope.inverse_frequencies.push_back(std::pow(base, -1.0 * i / pairs));
  }

  // Older configs give longrope's factors under other names for it.
  if (type == "longrope" || type == "su" || (type == "yarn" && parameters.has("long_factor"))) {
    scale_longrope(parameters, setting.max_seq_length, resolved);
  } else if (type == "linear") {
    const double factor = parameters.positive("factor");
    for (double& frequency : resolved.rope.inverse_frequencies) frequency /= factor;
  } else if (type == "llama3") {
    scale_llama3(parameters, resolved);
  } else if (type == "yarn") {
    scale_yarn(parameters, base, resolved);
  } else if (type != "default") {
    parameters.reject(
        "rope_type",
        "; the supported types are default, linear, llama3, yarn, longrope and proportional");
  }
  return resolved;
}

}  // namespace longwave
