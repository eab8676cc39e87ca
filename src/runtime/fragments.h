// The bytes of a view of a file that lie in pages which the view does not fill.
#pragma once

#include "runtime/box.h"

namespace einfold {

// The view consists of runs of equal length. Each run has up to two fragments, one at each end, and
// each fragment has a place in a compact store of bytes().
class Fragments {
 public:
  static constexpr Index page_bytes = 64 * KiB;  // the largest in use, on ARM and POWER
  static constexpr Index most_of_run = 2 * page_bytes;

  explicit Fragments(const TensorView& part);

  // For messages between ranks.
  explicit Fragments(const std::string& text);
  std::string text() const;

  Index bytes() const { return runs_ * bytes_of_run(); }
  Index bytes_in(Span range) const;
  Index next(Index offset) const;  // the first byte of a fragment from there on, or size_limit

  // Calls visit(fragment, place) for the fragments in order, cut to the range of offsets.
  template <class Visit>
  void for_each(Span range, const Visit& visit) const {
    for (Index run = run_before(range.begin); run < runs_; ++run) {
      const Index start = start_of(run);
      if (start >= range.end) return;
      for (const auto& [whole, place] : ends_of(run, start)) {
        const Span cut{std::max(whole.begin, range.begin), std::min(whole.end, range.end)};
        if (!cut.empty()) visit(cut, place + cut.begin - whole.begin);
      }
    }
  }

 private:
  Index bytes_of_run() const { return std::min(run_bytes_, most_of_run); }
  Index start_of(Index run) const;
  Index run_before(Index offset) const;  // the last that starts there or earlier, or else the first
  std::array<std::pair<Span, Index>, 2> ends_of(Index run, Index start) const;  // with their places

  Index runs_ = 0;
  Index start_ = 0;
  Index run_bytes_ = 0;
  Axes axes_;  // the slowest first, with strides in bytes as `a` and in runs as `b`
};

}  // namespace einfold
