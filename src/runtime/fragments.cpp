#include "runtime/fragments.h"

#include <cstring>

namespace einfold {

Fragments::Fragments(const TensorView& part) : run_bytes_(size_of(part.dtype)) {
  if (part.box.empty()) return;
  runs_ = 1;
  start_ = part.storage.file_offset + part.span_of(part.box.extents).begin;
  Axes axes = part.axes_of(part.box.extents);
  for (Axis& axis : axes) axis.a = std::abs(axis.a) * run_bytes_;
  std::erase_if(axes, [](const Axis& axis) { return axis.a == 0; });
  sort_by_stride(axes, &Axis::a);
  for (const Axis& axis : simplify(axes)) {
    if (runs_ == 1 && axis.a == run_bytes_) {
      run_bytes_ *= axis.extent;
    } else {
      axes_.insert(axes_.begin(), {axis.extent, axis.a, runs_, 0});
      runs_ *= axis.extent;
    }
  }
}

Fragments::Fragments(const std::string& text) : axes_(text.size() / sizeof(Axis)) {
  std::memcpy(axes_.data(), text.data(), text.size());
  std::tie(runs_, start_, run_bytes_) =
      std::tie(axes_.back().extent, axes_.back().a, axes_.back().b);
  axes_.pop_back();
}

std::string Fragments::text() const {
  Axes all = axes_;
  all.push_back({runs_, start_, run_bytes_, 0});
  return {reinterpret_cast<const char*>(all.data()), all.size() * sizeof(Axis)};
}

Index Fragments::bytes_in(Span range) const {
  Index total = 0;
  for_each(range, [&](Span fragment, Index /*place*/) { total += fragment.size(); });
  return total;
}

Index Fragments::next(Index offset) const {
  for (Index run = run_before(offset); run < runs_; ++run) {
    for (const auto& [fragment, place] : ends_of(run, start_of(run))) {
      if (!fragment.empty() && fragment.end > offset) return std::max(fragment.begin, offset);
    }
  }
  return size_limit;
}

Index Fragments::start_of(Index run) const {
  Index offset = start_;
  for (const Axis& axis : axes_) {
    offset += run / axis.b * axis.a;
    run %= axis.b;
  }
  return offset;
}

Index Fragments::run_before(Index offset) const {
  Index rest = std::max<Index>(offset - start_, 0);
  Index run = 0;
  for (const Axis& axis : axes_) {
    const Index steps = std::min(rest / axis.a, axis.extent - 1);
    rest -= steps * axis.a;
    run += steps * axis.b;
  }
  return run;
}

std::array<std::pair<Span, Index>, 2> Fragments::ends_of(Index run, Index start) const {
  const Index end = start + run_bytes_;
  const Span head{start, std::min(round_up(start, page_bytes), end)};
  const Span tail{std::max(round_down(end, page_bytes), head.end), end};
  return {{{head, run * bytes_of_run()}, {tail, ((run + 1) * bytes_of_run()) - tail.size()}}};
}

}  // namespace einfold
