// An ascending list of places, by formula. Plain data, for host and device.
#pragma once

#include <cstdint>

namespace longwave {

/// Places are `stride` apart, and `gap` further after every `run` of them. That fits the layers of
/// one kind in a model whose kinds take turns.
struct Spacing {
  int16_t first = 0;
  int16_t stride = 0;
  int16_t run = INT16_MAX;
  int16_t gap = 0;

  [[nodiscard]] constexpr int at(int index) const {
    return first + index * stride + (gap != 0 ? index / run * gap : 0);
  }

  /// Takes in place `index`, after those before it. Returns false if it does not fit.
  constexpr bool extend(int index, int place) {
    if (index == 0) first = static_cast<int16_t>(place);
    if (index == 1) stride = static_cast<int16_t>(place - first);
    if (gap == 0 && place != at(index)) {
      run = static_cast<int16_t>(index);
      gap = static_cast<int16_t>(place - at(index));
    }
    return place == at(index);
  }
};

}  // namespace longwave
