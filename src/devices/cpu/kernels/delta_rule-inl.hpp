// The gated delta rule. Included once for each vector layer, by kernels-inl.hpp.

namespace longwave::cpu::LONGWAVE_TARGET {

/// Columns of the state do not meet, so these stay in the cache from one pass to the next.
template <int kVectors>
inline void delta_rule_columns(const DeltaRule& rule, int first) {
  const size_t stride = rule.stride;
  const size_t key_dim = rule.key_dim;
  const float* before = rule.before + first;
  float* after = rule.after + first;
  const Floats decay = splat(rule.decay);
  Floats changes[kVectors];
  Floats results[kVectors];
#pragma GCC unroll 8
  for (int i = 0; i < kVectors; ++i) changes[i] = results[i] = splat(0);
  for (size_t row = 0; row < key_dim; ++row) {
    const Floats key = splat(rule.key[row]);
#pragma GCC unroll 8
    for (size_t i = 0; i < kVectors; ++i)
      changes[i] = mul_add(key, load(before + row * stride + i * kLanes), changes[i]);
  }
#pragma GCC unroll 8
  for (size_t i = 0; i < kVectors; ++i)
    changes[i] = splat(rule.rate) * (load(rule.value + first + i * kLanes) - decay * changes[i]);
  for (size_t row = 0; row < key_dim; ++row) {
    const Floats key = splat(rule.key[row]);
    const Floats query = splat(rule.query[row]);
#pragma GCC unroll 8
    for (size_t i = 0; i < kVectors; ++i) {
      const size_t at = row * stride + i * kLanes;
      const Floats state = mul_add(key, changes[i], decay * load(before + at));
      store(state, after + at);
      results[i] = mul_add(query, state, results[i]);
    }
  }
#pragma GCC unroll 8
  for (size_t i = 0; i < kVectors; ++i) store(results[i], rule.result + first + i * kLanes);
}

inline void apply_delta_rule(const DeltaRule& rule) {
  constexpr int kVectors = kRegisters / 4;
  int first = 0;
  for (; first + kVectors * kLanes <= rule.stride; first += kVectors * kLanes)
    delta_rule_columns<kVectors>(rule, first);
  for (; first < rule.stride; first += kLanes) delta_rule_columns<1>(rule, first);
}

}  // namespace longwave::cpu::LONGWAVE_TARGET
