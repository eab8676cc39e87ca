// A strided tile as the two-dimensional copies that a copy engine takes.
#pragma once

#include <algorithm>

#include "base/axes.h"

namespace einfold {

// `a` is the stride in one memory and `c` in the other. Any strides will do, but copies are few
// only if the first axis is contiguous in both.
class StridedCopy {
 public:
  StridedCopy(std::span<const Axis> axes, Index element_bytes)
      : outer_(axes.begin(), axes.end()), size_(element_bytes) {
    if (!outer_.empty() && outer_.front().a == 1 && outer_.front().c == 1) {
      row_ = outer_.front().extent;
      outer_.erase(outer_.begin());
    }
    column_ = {1, row_, 0, row_};
    const auto rows_of = [&](const Axis& axis) {
      return axis.a >= row_ && axis.c >= row_ ? axis.extent : 0;  // a pitch must span a row
    };
    const auto longest = std::ranges::max_element(outer_, {}, rows_of);
    if (longest == outer_.end() || rows_of(*longest) == 0) return;
    column_ = *longest;
    outer_.erase(longest);
  }

  Index row_bytes() const { return row_ * size_; }
  Index rows() const { return column_.extent; }  // of each copy
  Index count() const { return volume_of(outer_); }

  // Calls visit(copy) for each copy from `a` to `c`, or with `reversed` from `c` to `a`.
  template <class Visit>
  void for_each(std::byte* a, std::byte* c, bool reversed, bool to_device,
                const Visit& visit) const {
    Odometer at(outer_);
    for (Index i = count(); i > 0; --i, at.advance()) {
      const std::array ends{a + (at->a * size_), c + (at->c * size_)};
      const std::array pitches{column_.a * size_, column_.c * size_};
      const size_t from = reversed ? 1 : 0;
      visit(einfold_copy{ends[1 - from], ends[from], row_bytes(), rows(), pitches[1 - from],
                         pitches[from], to_device ? 1 : 0});
    }
  }

 private:
  Axes outer_;
  Index size_;
  Index row_ = 1;
  Axis column_{};
};

}  // namespace einfold
