#include "contract/schedule/shares.h"

#include <algorithm>

namespace einfold {
namespace {

Span share_of(Span whole, Index parts, Index part) {
  return {whole.begin + share_begin(whole.size(), parts, part),
          whole.begin + share_begin(whole.size(), parts, part + 1)};
}

}  // namespace

Span full_share(const Stage& stage, int device) {
  const Index length = stage.tiling.unit_length();
  const int parts = stage.cost.parts;
  if (parts > 1) {
    const Index begin = device / parts * length;
    return share_of({begin, begin + length}, parts, device % parts);
  }
  if (!stage.ordered.empty()) {
    const std::vector<double> paces =
        stage.paces.empty() ? std::vector(stage.cost.devices, 1.0) : stage.paces;
    const double units = stage.ordered.visited_units(stage.tiling);
    const auto start = [&](int first) {
      return stage.ordered.unit_after(stage.tiling,
                                      static_cast<Index>(first_unit(units, paces, first)));
    };
    return {start(device) * length, start(device + 1) * length};
  }
  const auto paced = [&](int first) {
    return static_cast<Index>(first_unit(stage.tiling.units(), stage.paces, first));
  };
  const Span units = stage.paces.empty()
                         ? share_of({0, stage.tiling.unit_count()}, stage.cost.devices, device)
                         : Span{paced(device), paced(device + 1)};
  return {units.begin * length, units.end * length};
}

Shares::Shares(const Stage& stage, const std::optional<SliceRange>& range)
    : range_(range),
      unit_length_(stage.tiling.unit_length()),
      units_(stage.tiling.unit_count()),
      parts_(stage.cost.parts),
      waiting_(stage.cost.devices),
      done_(stage.cost.devices) {
  if (range && parts_ == 1) {
    deal_units(*range);
  } else {
    for (int device = 0; device < count_of(waiting_); ++device) {
      const Span span =
          range ? part_of(device / parts_, device % parts_) : full_share(stage, device);
      if (!span.empty()) waiting_[device].push_back({span});
    }
  }
  for (const std::deque<Portion>& portions : waiting_) {
    for (const Portion& portion : portions) total_ += portion.span.size();
  }
}

Span Shares::part_of(Index unit, int part) const {
  const Span inside = range_ ? range_->within(unit, units_, unit_length_) : Span{0, unit_length_};
  const Index origin = unit * unit_length_;
  return share_of({origin + inside.begin, origin + inside.end}, parts_, part);
}

void Shares::deal_units(const SliceRange& range) {
  for (int device = 0; device < count_of(waiting_); ++device) {
    const Span units = share_of(range.units(units_), count_of(waiting_), device);
    std::deque<Portion>& portions = waiting_[device];
    for (Index unit = units.begin; unit < units.end; ++unit) {
      const Span span = part_of(unit, 0);
      if (!portions.empty() && portions.back().span.end == span.begin) {
        portions.back().span.end = span.end;
      } else {
        portions.push_back({span});
      }
    }
  }
}

bool Shares::finished() const { return std::ranges::all_of(waiting_, &std::deque<Portion>::empty); }

void Shares::skip(std::span<const Index> done) {
  for (int device = 0; device < std::min(count_of(done), count_of(done_)); ++device) {
    while (done_[device] < done[device] && !waiting_[device].empty()) {
      take(device, done[device] - done_[device]);
    }
  }
}

std::vector<Portion> Shares::take(Index limit) {
  std::vector<Portion> portions;
  for (int device = 0; device < count_of(waiting_); ++device) {
    portions.push_back(take(device, limit));
  }
  return portions;
}

Portion Shares::take(int device, Index limit) {
  if (waiting_[device].empty()) return {};
  Portion& rest = waiting_[device].front();
  Portion portion = rest;
  Span& span = portion.span;
  const Index unit_end = round_up(span.begin + 1, unit_length_);
  span.end = std::min(span.end, span.begin + limit);
  if (portion.continues) span.end = std::min(span.end, unit_end);
  // Stop at the end of a unit if possible, so that no unfinished sum has to be saved.
  if (span.end > unit_end && span.end < rest.span.end) {
    span.end = round_down(span.end, unit_length_);
  }
  portion.unfinished = span.end < rest.span.end && span.end % unit_length_ != 0;
  done_[device] += span.size();
  rest = {{span.end, rest.span.end}, portion.unfinished};
  if (rest.span.empty()) waiting_[device].pop_front();
  return portion;
}

}  // namespace einfold
