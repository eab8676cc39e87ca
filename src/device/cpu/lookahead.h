// Requests the next block's cache lines a few at a time, so that they arrive during arithmetic.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "base/sizes.h"

namespace einfold::cpu {

// The lines are at each sum of an inner and an outer offset.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const std::byte* source, std::span<const Index> inner, std::span<const Index> outer)
      : source_(source), inner_(inner), outer_(outer) {}

  size_t lines() const { return inner_.size() * outer_.size(); }

  void request(size_t count) {
    while (count > 0 && !outer_.empty()) {
      const size_t end = std::min(next_ + count, inner_.size());
      count -= end - next_;
      for (const Index line : inner_.subspan(next_, end - next_)) {
        __builtin_prefetch(source_ + outer_.front() + line, 0, second_level);
      }
      next_ = end == inner_.size() ? 0 : end;
      if (next_ == 0) outer_ = outer_.subspan(1);
    }
  }

 private:
  static constexpr int second_level = 2;

  const std::byte* source_ = nullptr;
  std::span<const Index> inner_, outer_;
  size_t next_ = 0;
};

}  // namespace einfold::cpu
