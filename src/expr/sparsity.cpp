#include "expr/sparsity.h"

#include <cmath>

namespace einfold {

double places_taken(double items, double places) {
  return std::clamp(-places * std::expm1(-items / places), std::min(items, 1.0), items);
}

double fibres_in_parts(double fibres, double entries, double parts) {
  if (fibres <= 0) return 0;
  const double each = entries / fibres;
  return std::min(entries, fibres * places_taken(each, parts) / places_taken(each, 1));
}

double Sparsity::fibres(const Labels& some, std::span<const Index> extents) const {
  const double volume = volume_in(extents, some);
  const double most = std::min(entries, volume);
  if (some.size() == labels.size()) return most;
  double least = places_taken(entries, volume);
  for (const Count& count : counts) {
    if (!std::ranges::all_of(some, [&](Label label) { return has(count.labels, label); })) continue;
    if (count.labels.size() == some.size()) return std::min(count.fibres, most);
    least = std::min(least, places_taken(count.fibres, volume));
  }
  return least;
}

Labels Sparsity::among(const Labels& others) const {
  Labels kept = labels;
  std::erase_if(kept, [&](Label label) { return !has(others, label); });
  return kept;
}

Sparsity Sparsity::in_box(std::span<const Index> extents, std::span<const Index> box) const {
  const auto boxes_along = [&](const Labels& some) {
    return volume_in(extents, some) / volume_in(box, some);
  };
  const auto without_units = [&](Labels some) {
    std::erase_if(some, [&](Label label) { return box[label] == 1; });
    return some;
  };
  const double boxes = boxes_along(labels);
  Sparsity part{operand, without_units(labels), entries / boxes};
  for (const Count& count : counts) {
    const double all = fibres_in_parts(count.fibres, entries, boxes / boxes_along(count.labels));
    part.counts.push_back({without_units(count.labels), all / boxes});
  }
  return part;
}

}  // namespace einfold
