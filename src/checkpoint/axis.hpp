// Which of a matrix's rows, or columns, a view of it has.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "checkpoint/tensor.hpp"

namespace longwave {

class Axis {
 public:
  /// The view's indices from `first` are the matrix's from `source`.
  struct Run {
    int first;
    int count;
    int source;
  };

  /// All of them, in order.
  explicit Axis(int size) : size_(size), runs_{{0, size, 0}} {}

  [[nodiscard]] int size() const { return size_; }
  /// In order. What lies in none of them is zeros.
  [[nodiscard]] const std::vector<Run>& runs() const { return runs_; }

  /// kZeros outside every run, as past the end.
  [[nodiscard]] int source_of(int index) const {
    const auto after = std::ranges::upper_bound(runs_, index, {}, &Run::first);
    if (after == runs_.begin()) return kZeros;
    const Run& run = after[-1];
    return index < run.first + run.count ? run.source + index - run.first : kZeros;
  }

  [[nodiscard]] Axis slice(int first, int count) const {
    Axis part(count, {});
    for (const Run& run : runs_) {
      const int start = std::max(first, run.first);
      const int end = std::min(first + count, run.first + run.count);
      if (start < end) part.append({start - first, end - start, run.source + start - run.first});
    }
    return part;
  }

  [[nodiscard]] Axis select(std::span<const int32_t> indices) const {
    Axis chosen(static_cast<int>(indices.size()), {});
    for (int i = 0; i < chosen.size_; ++i) {
      if (const int source = source_of(indices[i]); source != kZeros) chosen.append({i, 1, source});
    }
    return chosen;
  }

 private:
  Axis(int size, std::vector<Run> runs) : size_(size), runs_(std::move(runs)) {}

  void append(const Run& run) {
    Run* last = runs_.empty() ? nullptr : &runs_.back();
    if (last != nullptr && last->first + last->count == run.first &&
        last->source + last->count == run.source) {
      last->count += run.count;
    } else {
      runs_.push_back(run);
    }
  }

  int size_;
  std::vector<Run> runs_;
};

}  // namespace longwave
