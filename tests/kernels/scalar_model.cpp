#include "kernels/scalar_model.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include <stdexcept>
#include "checkpoint/float16.hpp"

namespace longwave::test {
namespace {

using Vector = std::vector<double>;

/// Walks the graph as it was built, so it shares nothing with fusion or with any back end.
class ScalarModel {
 public:
  ScalarModel(const Graph& graph, Precision precision)
      : graph_(graph), precision_(precision), results_(graph.nodes.size()) {}

  Vector step(int32_t token, int position) {
    token_ = token;
    position_ = position;
    for (size_t i = 0; i < results_.size(); ++i) {
      node_ = &graph_.nodes[i];
      const Vector input = node_->input != kNoValue ? results_[node_->input] : Vector{};
      results_[i] = std::visit([&](const auto& op) { return apply(op, input); }, node_->op);
      for (double& value : results_[i]) value = round(value);
    }
    return results_.back();
  }

 private:
  struct Cache {
    std::vector<Vector> keys;
    std::vector<Vector> values;
  };

  struct Recurrence {
    std::vector<Vector> inputs;  // by position
    std::vector<Vector> states;  // by value head and feature of the value; along the key
  };

  [[nodiscard]] double round(double value) const {
    return precision_ == Precision::kExact
               ? value
               : bf16_to_float(float_to_bf16(static_cast<float>(value)));
  }

  std::span<const float> values_of(const Tensor& tensor) {
    std::vector<float>& values = tensors_[&tensor];
    if (values.empty()) {
      values.resize(tensor.elements());
      read_f32(tensor, 0, values);
    }
    return values;
  }

  template <class OfAPart>
  static Vector apply(const OfAPart& /*op*/, const Vector& /*x*/) {
    throw std::logic_error("the scalar model takes a whole model");
  }

  Vector apply(const op::Embedding& op, const Vector& /*x*/) {
    const auto row = values_of(op.table).subspan(token_ * op.table.cols, op.table.cols);
    return {row.begin(), row.end()};
  }

  Vector apply(const op::RmsNorm& op, const Vector& x) { return normalise(x, op.norm); }

  Vector apply(const op::Linear& op, const Vector& x) { return multiply(op.parts, x); }

  Vector multiply(std::span<const Projection> parts, const Vector& x) {
    Vector y;
    for (const Projection& part : parts) {
      const std::span<const float> weights = values_of(part.weight);
      for (int64_t i = 0; i < part.weight.rows; ++i) {
        const double bias = part.bias.present() ? values_of(part.bias)[i] : 0.0;
        y.push_back(std::inner_product(x.begin(), x.end(), &weights[i * x.size()], bias));
      }
    }
    return y;
  }

  Vector apply(const op::Attention& op, const Vector& x) {
    const AttentionSpec& spec = op.spec;
    const auto keys = x.begin() + spec.query_width();
    Cache& cache = caches_[spec.borrows ? graph_.cached_layers()[op.lender] : node_->layer];
    if (!spec.borrows) {
      const auto values = keys + spec.kv_width();
      cache.keys.push_back(rope(normalise({keys, values}, op.key_norm), spec));
      Vector own(values, values + spec.kv_width());
      // No weight is one of zeros, with an offset.
      if (spec.normalises_values)
        own = normalise(own, std::vector<float>(spec.head_dim), 1, spec.norm.epsilon);
      cache.values.push_back(own);
    }
    Vector queries = rope(normalise({x.begin(), keys}, op.query_norm), spec);
    const int periods = position_ / spec.growth.period;
    for (double& value : queries)
      value = round(value * (1 + spec.growth.rate * std::log1p(periods)));
    Vector y = attend(queries, cache, spec,
                      op.sinks.present() ? values_of(op.sinks) : std::span<const float>{});
    for (int i = 0; i < spec.gate_width(); ++i) y[i] *= sigmoid(x[spec.qkv_width() + i]);
    return y;
  }

  static double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

  /// The queries, the keys and the values.
  std::array<Vector, 3> convolve(const op::DeltaNet& op, const std::vector<Vector>& inputs) {
    const int taps = op.spec.taps;
    std::array<Vector, 3> parts;
    size_t channel = 0;
    for (size_t part = 0; part < parts.size(); ++part) {
      const std::span<const float> weights = values_of(op.convolutions[part]);
      for (size_t last = taps - 1; last < weights.size(); last += taps, ++channel) {
        double sum = 0;
        for (int back = 0; back < taps && back <= position_; ++back)
          sum += weights[last - back] * inputs[position_ - back][channel];
        parts[part].push_back(round(apply(op::Gate{op.spec.activation}, {sum, 1})[0]));
      }
    }
    return parts;
  }

  Vector apply(const op::DeltaNet& op, const Vector& x) {
    const DeltaNetSpec& spec = op.spec;
    Recurrence& kept = recurrences_[node_];
    kept.inputs.push_back(x);
    kept.states.resize(spec.value_width(), Vector(spec.key_dim));
    const auto [queries, keys, values] = convolve(op, kept.inputs);
    const auto dot = [](const Vector& a, const Vector& b) {
      return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
    };
    const auto unit = [&](const Vector& all, int head) {
      const auto first = all.begin() + ptrdiff_t{head / spec.group_heads()} * spec.key_dim;
      Vector own(first, first + spec.key_dim);
      const double length = std::sqrt(dot(own, own) + 1e-6);
      for (double& value : own) value /= length;
      return own;
    };
    const Vector& normed = results_[graph_.nodes[node_->input].input];
    Vector y(spec.value_width());
    for (int head = 0; head < spec.value_heads; ++head) {
      const auto logit = [&](const Tensor& matrix) {
        return std::inner_product(normed.begin(), normed.end(),
                                  &values_of(matrix)[head * normed.size()], 0.0);
      };
      const double rate = sigmoid(logit(op.rate_weight));
      const double decay =
          std::pow(sigmoid(-logit(op.decay_weight) - values_of(op.decay_bias)[head]),
                   std::exp(double{values_of(op.decay_log)[head]}));
      const Vector query = unit(queries, head);
      const Vector key = unit(keys, head);
      for (int i = head * spec.value_dim; i < (head + 1) * spec.value_dim; ++i) {
        Vector& state = kept.states[i];
        for (double& value : state) value *= decay;
        const double change = rate * (values[i] - dot(state, key));
        for (size_t j = 0; j < key.size(); ++j) state[j] += change * key[j];
        y[i] = dot(state, query) / std::sqrt(spec.key_dim);
      }
    }
    y = normalise(y, op.norm);
    const double* gates = &x[x.size() - y.size()];
    for (size_t i = 0; i < y.size(); ++i) y[i] *= gates[i] * sigmoid(gates[i]);
    return y;
  }

  static Vector apply(const op::Gate& op, const Vector& x) {
    Vector y(x.size() / 2);
    for (size_t i = 0; i < y.size(); ++i) {
      const double exponent = x[i] * (op.activation.linear + op.activation.cubic * x[i] * x[i]);
      y[i] = x[i] / (1 + std::exp(-exponent)) * x[y.size() + i];
    }
    return y;
  }

  Vector apply(const op::Experts& op, const Vector& x) {
    Vector y(x.size());
    for (const auto& [expert, weight] : route(op, results_[node_->branch])) {
      Vector both = multiply(std::span(op.gate_up).subspan(2 * expert, 2), x);
      const double limit = op.clamp.limit;
      for (size_t i = 0; limit > 0 && i < both.size(); ++i) {
        both[i] = i < both.size() / 2 ? std::min(both[i], limit)
                                      : std::clamp(both[i], -limit, limit) + op.clamp.up_offset;
      }
      const Vector own = multiply({&op.down[expert], 1}, apply(op::Gate{op.activation}, both));
      for (size_t i = 0; i < y.size(); ++i) y[i] += weight * own[i];
    }
    return y;
  }

  /// The places of the `count` largest values; of equals, the first.
  static std::vector<size_t> best_of(const Vector& values, int count) {
    std::vector<size_t> places(values.size());
    std::iota(places.begin(), places.end(), 0);
    std::ranges::stable_sort(places, std::greater{}, [&](size_t i) { return values[i]; });
    places.resize(count);
    return places;
  }

  std::map<size_t, double> route(const op::Experts& op, Vector scores) {
    const Routing& routing = op.routing;
    const double shared_weight = routing.gates_shared ? sigmoid(scores.back()) : 1;
    scores.resize(routing.experts);
    const bool apart = routing.scores == Routing::Scores::kSigmoid;
    for (double& score : scores) score = std::exp(score);
    const double all = std::accumulate(scores.begin(), scores.end(), 0.0);
    for (double& score : scores) score /= apart ? 1 + score : all;
    Vector keys = scores;
    for (int64_t i = 0; i < op.choice_bias.cols; ++i) keys[i] += values_of(op.choice_bias)[i];

    const size_t size = keys.size() / routing.groups;
    Vector groups;
    for (size_t first = 0; first < keys.size(); first += size) {
      const Vector own(&keys[first], &keys[first] + size);
      groups.push_back(0);
      for (const size_t i : best_of(own, std::min(2, routing.experts))) groups.back() += own[i];
    }
    Vector allowed(keys.size(), -INFINITY);
    for (const size_t group : best_of(groups, routing.top_groups))
      std::copy_n(&keys[group * size], size, &allowed[group * size]);

    std::map<size_t, double> weights;
    double total = 0;
    for (const size_t expert : best_of(allowed, routing.top_k))
      total += weights[expert] = scores[expert];
    for (auto& [expert, weight] : weights) {
      weight *= routing.factor / (routing.renormalises ? total : 1);
      if (op.scales.present()) weight *= values_of(op.scales)[expert];
    }
    for (int i = 0; i < routing.shared; ++i) weights[routing.experts + i] = shared_weight;
    return weights;
  }

  Vector apply(const op::NormedSum& op, const Vector& x) {
    Vector y = normalise(x, op.input_norm);
    std::ranges::transform(y, normalise(results_[node_->branch], op.branch_norm), y.begin(),
                           std::plus{});
    return y;
  }

  Vector apply(const op::LayerInputs& op, const Vector& x) {
    Vector y = normalise(x, op.norm);
    const float* row = &values_of(op.table)[token_ * y.size()];
    for (size_t i = 0; i < y.size(); ++i)
      y[i] = (y[i] + double{op.table_factor} * row[i]) * op.factor;
    return y;
  }

  Vector apply(const op::LayerGate& op, Vector x) {
    const auto size = std::ssize(x);
    const auto own = results_[node_->branch].begin() + node_->layer * size;
    x.insert(x.end(), own, own + size);
    return apply(op::Gate{op.activation}, x);
  }

  Vector apply(const op::Rescale& op, const Vector& x) {
    return apply(op::Scale{values_of(op.factor)[0]}, x);
  }

  static Vector apply(const op::Scale& op, Vector x) {
    for (double& value : x) value *= op.factor;
    return x;
  }

  static Vector apply(const op::SoftCap& op, Vector x) {
    for (double& value : x) value = op.cap * std::tanh(value / op.cap);
    return x;
  }

  Vector apply(const op::Add& /*op*/, Vector x) {
    for (size_t i = 0; i < x.size(); ++i) x[i] += results_[node_->branch][i];
    return x;
  }

  /// Of each run of x that is as long as the weight. With no weight, it changes nothing.
  Vector normalise(const Vector& x, const Norm& norm) {
    return norm.present() ? normalise(x, values_of(norm.weight), norm.offset, norm.epsilon) : x;
  }

  [[nodiscard]] Vector normalise(Vector x, std::span<const float> weights, double offset,
                                 double epsilon) const {
    for (size_t first = 0; first < x.size(); first += weights.size()) {
      const std::span run = std::span(x).subspan(first, weights.size());
      const double squares = std::inner_product(run.begin(), run.end(), run.begin(), 0.0);
      const double rms = std::sqrt(squares / static_cast<double>(run.size()) + epsilon);
      for (size_t i = 0; i < run.size(); ++i) run[i] = round(run[i] / rms * (offset + weights[i]));
    }
    return x;
  }

  [[nodiscard]] Vector rope(Vector x, const AttentionSpec& spec) const {
    const size_t half = spec.head_dim / 2;
    for (size_t i = 0; i < x.size(); ++i) {
      const double frequency = spec.rope.inverse_frequencies[i % half];
      if (i / half % 2 == 1 || frequency == 0) continue;
      const double angle = position_ * frequency;
      const double low = x[i] * spec.rope.magnitude;
      const double high = x[i + half] * spec.rope.magnitude;
      x[i] = round(low * std::cos(angle) - high * std::sin(angle));
      x[i + half] = round(high * std::cos(angle) + low * std::sin(angle));
    }
    return x;
  }

  [[nodiscard]] Vector attend(const Vector& queries, const Cache& cache, const AttentionSpec& spec,
                              std::span<const float> sinks) const {
    const size_t dim = spec.head_dim;
    const size_t first = std::max(0, position_ + 1 - spec.window);
    Vector out(queries.size());
    for (int head = 0; head < spec.heads; ++head) {
      const size_t kv = head / spec.group_heads() * dim;
      const double* query = &queries[head * dim];
      Vector weights;
      for (const Vector& key : std::span(cache.keys).subspan(first)) {
        const double score = std::inner_product(query, query + dim, &key[kv], 0.0) * spec.scale;
        weights.push_back(spec.soft_cap > 0 ? spec.soft_cap * std::tanh(score / spec.soft_cap)
                                            : score);
      }
      const double largest = std::ranges::max(weights);
      for (double& weight : weights) weight = std::exp(weight - largest);
      const double sink = sinks.empty() ? 0 : std::exp(sinks[head] - largest);
      const double total = std::accumulate(weights.begin(), weights.end(), sink);
      for (size_t at = 0; at < weights.size(); ++at) {
        const double share = round(weights[at] / total);
        for (size_t i = 0; i < dim; ++i)
          out[head * dim + i] += share * cache.values[first + at][kv + i];
      }
    }
    return out;
  }

  const Graph& graph_;
  Precision precision_;
  std::vector<Vector> results_;  // by node
  std::map<int, Cache> caches_;  // by layer
  std::map<const Node*, Recurrence> recurrences_;
  std::map<const Tensor*, std::vector<float>> tensors_;
  const Node* node_ = nullptr;
  int32_t token_ = 0;
  int position_ = 0;
};

}  // namespace

std::vector<float> scalar_logits(const Model& model, std::span<const int32_t> tokens,
                                 Precision precision) {
  ScalarModel scalar(model, precision);
  std::vector<float> logits;
  for (int position = 0; position < std::ssize(tokens); ++position) {
    for (const double logit : scalar.step(tokens[position], position)) {
      logits.push_back(static_cast<float>(logit));
    }
  }
  return logits;
}

}  // namespace longwave::test
