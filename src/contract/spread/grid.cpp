#include "contract/spread/grid.h"

#include <ranges>

namespace einfold {
namespace {

Cut& cut_for(Grid& grid, Label label, Index extent) {
  const auto found = std::ranges::find(grid.cuts, label, &Cut::label);
  return found != grid.cuts.end() ? *found : grid.cuts.emplace_back(Cut{label, {0, extent}});
}

}  // namespace

Index Cut::widest_way() const {
  Index widest = 0;
  for (Index way = 0; way < ways(); ++way) widest = std::max(widest, edges[way + 1] - edges[way]);
  return widest;
}

Index Grid::ways() const {
  Index product = 1;
  for (const Cut& cut : cuts) product *= cut.ways();
  return product;
}

Index Grid::rounds() const {
  Index product = 1;
  for (const Cut& cut : cuts) product *= cut.rounds;
  return product;
}

const Cut* Grid::find(Label label) const {
  const auto found = std::ranges::find(cuts, label, &Cut::label);
  return found == cuts.end() ? nullptr : &*found;
}

Box Grid::way(Index number, const Shape& extents) const {
  Box box = Box::whole(extents);
  for (const Cut& cut : cuts | std::views::reverse) {
    const Index position = number % cut.ways();
    number /= cut.ways();
    box.origin[cut.label] = cut.edges[position];
    box.extents[cut.label] = cut.edges[position + 1] - cut.edges[position];
  }
  return box;
}

Box Grid::cell(Index number, const Shape& extents) const {
  Box box = way(number % ways(), extents);
  // Each way starts at a different round, so that the ranks do not all fetch from one rank at once.
  Index round = ((number / ways()) + share_begin(rounds(), ways(), number % ways())) % rounds();
  for (const Cut& cut : cuts | std::views::reverse) {
    const Index position = round % cut.rounds;
    round /= cut.rounds;
    // Unlike share_begin(), this cannot overflow with very many rounds.
    const Index least = box.extents[cut.label] / cut.rounds;
    const Index longer = box.extents[cut.label] % cut.rounds;
    box.origin[cut.label] += (position * least) + std::min(position, longer);
    box.extents[cut.label] = least + (position < longer ? 1 : 0);
  }
  return box;
}

Shape Grid::largest_cell(Shape extents) const {
  for (const Cut& cut : cuts) extents[cut.label] = ceil_div(cut.widest_way(), cut.rounds);
  return extents;
}

std::optional<Grid> Grid::with_ways(Label label, Index extent, Index factor) const {
  Grid grid = *this;
  Cut& cut = cut_for(grid, label, extent);
  const Index count = cut.ways() * factor;
  if (count > extent) return std::nullopt;
  cut.edges.resize(count + 1);
  for (Index edge = 0; edge <= count; ++edge) cut.edges[edge] = share_begin(extent, count, edge);
  grid.active = static_cast<int>(grid.ways());
  return grid;
}

std::optional<Grid> Grid::with_rounds(Label label, Index extent, Index factor) const {
  Grid grid = *this;
  Cut& cut = cut_for(grid, label, extent);
  if (cut.rounds >= cut.widest_way() || cells() > most_cells / factor) return std::nullopt;
  cut.rounds = std::min(cut.rounds * factor, cut.widest_way());
  return grid;
}

}  // namespace einfold
