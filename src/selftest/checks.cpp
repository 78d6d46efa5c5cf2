#include "selftest/checks.hpp"

#include <algorithm>
#include <limits>
#include <random>
#include <set>

#include "selftest/values.hpp"

namespace longwave::selftest {
namespace {

/// Each is one workgroup's input. Integers use the last three for carries and for ties in the high
/// word.
enum Pattern { kMixed, kNegative, kPositive, kPlusInfinity, kMinusInfinity, kSomeNans, kPatterns };

/// Floats have so few bits that a sum is exact in any order, so no tolerance is needed.
template <class T>
T draw(int pattern, int thread, std::mt19937_64& random) {
  using Limits = std::numeric_limits<T>;
  const uint64_t bits = random();
  if constexpr (std::is_integral_v<T>) {
    const auto x = static_cast<T>(bits);
    const T by_pattern[] = {x,
                            x | Limits::min(),
                            x & Limits::max(),
                            static_cast<T>(0xffffffff),
                            static_cast<T>(bits | 0xffffffff00000000),
                            bits % 2 == 0 ? Limits::min() : Limits::max()};
    return by_pattern[pattern];
  } else {
    const T size = static_cast<T>(1 + bits % 127) / 4 +
                   (sizeof(T) == 8 ? std::ldexp(static_cast<T>(bits >> 48), -36) : 0);
    if (pattern > kPositive && thread % 22 == 7) {
      return pattern == kSomeNans ? Limits::quiet_NaN()
                                  : Limits::infinity() * (pattern == kPlusInfinity ? 1 : -1);
    }
    return pattern == kNegative || (pattern != kPositive && (bits & 256) != 0) ? -size : size;
  }
}

/// Sum, max or min of `values`, one at a time.
template <class T>
T fold(int op, std::span<const T> values) {
  using Limits = std::numeric_limits<T>;
  const T lowest = Limits::has_infinity ? -Limits::infinity() : Limits::min();
  T result = op == 0                ? 0
             : op == 1              ? lowest
             : Limits::has_infinity ? Limits::infinity()
                                    : Limits::max();
  for (const T x : values) {
    if (op != 0) {
      if (op == 1 ? x > result : x < result) result = x;
    } else if constexpr (std::is_integral_v<T>) {
      result = static_cast<T>(static_cast<uint64_t>(result) + static_cast<uint64_t>(x));
    } else {
      result += x;
    }
  }
  return result;
}

/// A call's results are, for each workgroup, operator, group size and primitive, a row of kThreads.
/// A group has values in only its first `filled` lanes, and `receiver(size)` gets the lone result.
template <class Type>
void check_primitives(Rig& rig, Call call, const std::vector<int>& sizes, int filled,
                      int (*receiver)(int)) {
  using T = typename Type::Wide;
  constexpr const char* kOperatorNames[] = {"sum", "max", "min"};
  constexpr const char* kPrimitiveNames[] = {"reduce", "reduce to one", "inclusive scan",
                                             "exclusive scan"};
  std::mt19937_64 random(Type::kVariant);
  std::vector<T> values(size_t{kPatterns} * kThreads);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = draw<T>(i / kThreads, i % kThreads, random);
  std::vector<typename Type::Stored> in(values.size());
  std::ranges::transform(values, in.begin(), Type::encode);
  call.variant = Type::kVariant;
  const auto out =
      rig.results<T>(call, in, values.size() * kOperators * sizes.size() * kPrimitives);
  for (size_t row = 0; row < out.size() / kThreads; ++row) {
    const size_t primitive = row % kPrimitives;
    const int size = sizes[row / kPrimitives % sizes.size()];
    const int op = static_cast<int>(row / kPrimitives / sizes.size() % kOperators);
    const size_t pattern = row / kPrimitives / sizes.size() / kOperators;
    for (int thread = 0; thread < call.threads; ++thread) {
      const int lane = thread % size;
      if (primitive == 1 && lane != receiver(size)) continue;
      const int counts[] = {size, size, lane + 1, lane};
      const std::span<const T> group(&values[pattern * kThreads + thread - lane],
                                     std::min(counts[primitive], filled));
      expect(out[row * kThreads + thread], fold(op, group), kTypeNames[Type::kVariant], " ",
             kOperatorNames[op], " ", kPrimitiveNames[primitive], " over ", size, ", pattern ",
             pattern, ", thread ", thread);
    }
  }
}

template <class... Arguments>
void check_every_type(Rig& rig, const Arguments&... arguments) {
  check_primitives<Single>(rig, arguments...);
  check_primitives<Plain<double, ValueType::kF64>>(rig, arguments...);
  check_primitives<Plain<int32_t, ValueType::kI32>>(rig, arguments...);
  check_primitives<Plain<int64_t, ValueType::kI64>>(rig, arguments...);
  check_primitives<Half>(rig, arguments...);
  check_primitives<Brain>(rig, arguments...);
}

std::vector<int> group_sizes(const Rig& rig) {
  std::vector<int> sizes;
  for (int size = 2; size <= rig.wave_size; size *= 2) sizes.push_back(size);
  return sizes;
}

template <class T>
std::vector<T> random_words(size_t count) {
  std::mt19937_64 random(count);
  std::vector<T> words(count);
  for (T& word : words) word = static_cast<T>(random());
  return words;
}

void check_groups(Rig& rig) {
  const std::vector<int> sizes = group_sizes(rig);
  const int rows = kOperators * static_cast<int>(sizes.size()) * kPrimitives;
  check_every_type(rig, Call{"groups", kPatterns, kThreads, 0, rows}, sizes, kThreads,
                   [](int size) { return size - 1; });
}

void check_blocks(Rig& rig) {
  for (const int filled : {1, 65, kOddThreads - 1, kOddThreads}) {
    check_every_type(rig, Call{"blocks", kPatterns, kOddThreads, 0, filled},
                     std::vector{kOddThreads}, filled, [](int /*size*/) { return 0; });
  }
}

void check_lanes(Rig& rig) {
  const std::vector<int> sizes = group_sizes(rig);
  const auto in = random_words<uint64_t>(kThreads);
  const auto out = rig.results<uint64_t>({"lanes"}, in, (9 + sizes.size()) * kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    size_t row = 1;
    const auto next = [&] { return out[row++ * kThreads + thread]; };
    for (int bits = 1; bits <= 4; ++bits) {
      expect(next(), in[kThreads - 1 - thread] % (1 << bits), "load of ", bits, " bits, thread ",
             thread);
      for (int bit = 0; bit < bits; ++bit) {
        const int at = 8 * (bits - 1) * kThreads + bits * thread + bit;
        expect(out[at / 64] >> at % 64 & 1, in[thread] >> bit & 1, "store of ", bits,
               " bits, thread ", thread);
      }
    }
    const int lane = thread % rig.wave_size;
    uint64_t odd = 0;
    for (int i = 0; i < rig.wave_size; ++i) odd |= in[thread - lane + i] % 2 << i;
    expect(next(), odd, "ballot, thread ", thread);
    expect(next(), std::popcount(odd), "ballot's count, thread ", thread);
    expect(next(), std::popcount(odd % (uint64_t{1} << lane)), "count below, thread ", thread);
    expect(next(), in[thread ^ 1] % 2, "neighbour's vote, thread ", thread);
    for (const int size : sizes) {
      expect(next(), in[thread - thread % size + (in[thread] >> 8) % size], "shuffle over ", size,
             ", thread ", thread);
    }
  }
}

void check_pipeline(Rig& rig) {
  for (const int variant : {0, 1}) {
    for (const int tiles : {1, 2, 3, 8}) {
      const auto in = random_words<uint32_t>(size_t{kTileWords} * tiles);
      const auto out =
          rig.results<uint32_t>({"pipeline", 1, kThreads, variant, tiles}, in, in.size());
      for (size_t i = 0; i < in.size(); ++i) {
        expect(out[i], in[i ^ (kTileWords - 1)], variant == 0 ? "lane" : "bulk", " copy of ", tiles,
               " tiles, word ", i);
      }
    }
  }
}

template <class Type>
void check_gemms(Rig& rig) {
  constexpr int kSide = kMatrixSide;
  // Small whole numbers, whose sums are exact.
  auto in = random_words<uint16_t>(size_t{2} * kSide * kSide);
  for (uint16_t& x : in) x = Type::encode(static_cast<float>(x % 17 - 8));
  int number = 0;
  for (const auto [m, n, depth] : rig.matrix_shapes) {
    const auto out =
        rig.results<float>({"matrices", 1, kThreads, Type::kVariant, number++}, in, in.size() / 2);
    for (int at = 0; at < kSide * kSide; ++at) {
      const int row = at / kSide;
      const int column = at % kSide;
      float sum = 0;
      for (int k = 0; k < depth && row < m && column < n; ++k) {
        sum += Type::decode(in[row * kSide + k]) * Type::decode(in[(kSide + k) * kSide + column]);
      }
      expect(out[at], 2 * sum, kTypeNames[Type::kVariant], " ", m, "x", n, "x", depth, " at ", row,
             ", ", column);
    }
  }
}

void check_matrices(Rig& rig) {
  check_gemms<Half>(rig);
  check_gemms<Brain>(rig);
}

void check_counters(Rig& rig) {
  constexpr int kWorkgroups = 16;
  constexpr size_t kBank = size_t{kWorkgroups} * kThreads;
  const auto in = random_words<uint32_t>(kBank);
  for (const int variant : {0, 1}) {
    const auto out = rig.results<uint32_t>(
        {"counters", kWorkgroups, kThreads, variant, kWorkgroups}, in, 3 * kBank + 1);
    for (size_t i = 0; i < kBank; ++i) {
      expect(out[kBank + i], in[(i + size_t{3} * kThreads) % kBank] + 3,
             variant == 0 ? "device" : "system", " scope, value ", i);
    }
    const std::set<uint32_t> dies(&out[2 * kBank], &out[3 * kBank]);
    expect(dies.size(), rig.dies, "dies that the workgroups ran on");
  }
}

/// RMSNorm, LayerNorm or softmax of one row, in doubles.
std::vector<double> normalise(int norm, std::span<const double> x, const double* weight,
                              const double* bias) {
  const auto count = static_cast<double>(x.size());
  const double centre = norm == 0 ? 0 : norm == 1 ? fold(0, x) / count : fold(1, x);
  double total = 0;
  for (const double value : x)
    total += norm == 2 ? std::exp(value - centre) : (value - centre) * (value - centre);
  std::vector<double> y(x.size());
  for (size_t i = 0; i < x.size(); ++i) {
    y[i] = norm == 2
               ? std::exp(x[i] - centre) / total
               : (x[i] - centre) / std::sqrt(total / count + kEpsilon) * weight[i] + norm * bias[i];
  }
  return y;
}

template <class Type>
void check_norms_of(Rig& rig, int columns) {
  constexpr int kRows = 3;
  constexpr const char* kNames[] = {"RMSNorm", "LayerNorm", "softmax"};
  // The weight, the bias, then the rows. Far from zero, exp overflows and E[x^2] - E[x]^2 cancels.
  constexpr float kCentres[] = {0, 0, 0, 100, -100};
  std::mt19937_64 random(columns);
  std::vector<typename Type::Stored> in;
  std::vector<double> exact;
  for (int i = 0; i < (2 + kRows) * columns; ++i) {
    in.push_back(
        Type::encode(kCentres[i / columns] + static_cast<float>(random() % 4096) / 1024 - 2));
    exact.push_back(Type::decode(in.back()));
  }
  const auto out = rig.results<typename Type::Stored>(
      {"norms", kRows, kThreads, Type::kVariant, columns}, in, 3 * kRows * columns);
  for (int row = 0; row < 3 * kRows; ++row) {
    const int norm = row / kRows;
    const auto y = normalise(norm, std::span(exact).subspan((2 + row % kRows) * columns, columns),
                             exact.data(), &exact[columns]);
    // One rounding to the type, and 32 of fp32. A mean near 100 is good to a few times 2^-17, and
    // the smallest half is 2^-24.
    const double absolute = norm == 1 ? 0x1p-14 : 0x1p-24;
    for (int i = 0; i < columns; ++i) {
      const double got = Type::decode(out[row * columns + i]);
      if (std::abs(got - y[i]) <= std::abs(y[i]) * (Type::kRounding + 0x1p-19) + absolute) continue;
      fail(got, y[i], kTypeNames[Type::kVariant], " ", kNames[norm], " of ", columns, " at ",
           row % kRows, ", ", i);
    }
  }
}

void check_norms(Rig& rig) {
  // Either side of what a workgroup keeps in registers, one value at a time and eight.
  for (const int columns : {1, 8, 511, 513, 4096, 4104}) {
    check_norms_of<Single>(rig, columns);
    check_norms_of<Half>(rig, columns);
    check_norms_of<Brain>(rig, columns);
  }
}

constexpr Check kChecks[] = {
    {"wave reduce and scan", check_groups},
    {"block reduce and scan", check_blocks},
    {"shuffles, ballots and fields", check_lanes},
    {"asynchronous copies", check_pipeline},
    {"matrix fragments", check_matrices},
    {"counters, fences and dies", check_counters},
    {"norms and softmax", check_norms},
};

}  // namespace

std::span<const Check> wave_checks() { return kChecks; }

}  // namespace longwave::selftest
