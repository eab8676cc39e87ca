#include "device/cpu/block_copy.h"

#include <algorithm>
#include <bit>

#include "device/cpu/boxes.h"

namespace einfold::cpu {
namespace {

// A shorter inner loop costs more to start than it gains from following the source's order.
constexpr size_t least_inner_length = 8;

// A box's innermost axes make its rows, until there are enough for several vectors.
constexpr Index least_box_rows = 32;

int log2_of(Index value) { return std::countr_zero(static_cast<size_t>(value)); }

// Most lists are in order already, and sorting would allocate.
void sort_by_source(Moves& moves) {
  if (!std::ranges::is_sorted(moves, {}, &Move::from))
    std::ranges::stable_sort(moves, {}, &Move::from);
}

// Calls visit(begin, end) for each longest range of [0, count) whose steps all satisfy follows(i).
template <class Follows, class Visit>
void for_each_run(size_t count, const Follows& follows, const Visit& visit) {
  for (size_t begin = 0, end = 1; begin < count; begin = end++) {
    while (end < count && follows(end)) ++end;
    visit(begin, end);
  }
}

// Covers the runs of [0, count) with groups of `side`, the last of a run reaching back. Calls
// group(first) for each, and alone(i) for what lies in shorter runs.
template <class Follows, class Group, class Alone>
void cover_runs(size_t count, size_t side, const Follows& follows, const Group& group,
                const Alone& alone) {
  for_each_run(count, follows, [&](size_t begin, size_t end) {
    if (end - begin < side) {
      for (size_t i = begin; i < end; ++i) alone(i);
    } else {
      for (size_t i = begin; i < end; i += side) group(std::min(i, end - side));
    }
  });
}

// The moves that lie in runs of fewer than `side` that are adjacent on the side `along`.
size_t count_ungrouped(const Moves& moves, Index Move::* along, size_t side, Index bytes) {
  size_t count = 0;
  for_each_run(
      moves.size(), [&](size_t i) { return moves[i].*along == moves[i - 1].*along + bytes; },
      [&](size_t begin, size_t end) { count += end - begin < side ? end - begin : 0; });
  return count;
}

// Moves in groups of a square's side, and those that fit in no group.
struct Grouped {
  Moves groups, rest;
};

// Groups of moves that are adjacent on the side `along`. Each keeps only the group's first offset
// there, since a whole vector is loaded or stored at it.
Grouped group_along(const Moves& moves, Index Move::* along, size_t side, Index bytes) {
  Grouped result;
  result.groups.reserve(moves.size() + side);
  cover_runs(
      moves.size(), side, [&](size_t i) { return moves[i].*along == moves[i - 1].*along + bytes; },
      [&](size_t first) {
        for (size_t i = first; i < first + side; ++i) {
          result.groups.push_back(moves[i]);
          result.groups.back().*along = moves[first].*along;
        }
      },
      [&](size_t i) { result.rest.push_back(moves[i]); });
  return result;
}

std::vector<const Move*> groups_by_source(const Moves& groups, size_t side) {
  std::vector<const Move*> sorted;
  sorted.reserve(groups.size() / side);
  for (size_t i = 0; i < groups.size(); i += side) sorted.push_back(&groups[i]);
  std::ranges::sort(sorted, {}, [](const Move* group) { return std::pair(group->from, group); });
  return sorted;
}

// Squares made of strips of rows, each strip one element further in the source than the last.
Grouped stack_strips(const std::vector<const Move*>& strips, size_t side, Index bytes) {
  Grouped result;
  cover_runs(
      strips.size(), side,
      [&](size_t i) {
        return std::equal(strips[i], strips[i] + side, strips[i - 1],
                          [&](Move x, Move y) { return x.from == y.from + bytes; });
      },
      [&](size_t first) {
        for (size_t i = 0; i < side; ++i) {
          result.groups.push_back({strips[first][i].from, strips[first + i]->to});
        }
      },
      [&](size_t strip) {
        for (size_t i = 0; i < side; ++i) {
          result.rest.push_back({strips[strip][i].from, strips[strip]->to + (Index(i) * bytes)});
        }
      });
  return result;
}

Index first_step(const Moves& sorted) {
  return sorted.size() < 2 ? size_limit : sorted[1].from - sorted[0].from;
}

}  // namespace

Pieces join_pieces(std::span<const Move> elements, Index element_bytes, Index widest,
                   bool overlap) {
  Pieces pieces;
  const auto follows = [&](size_t i) {
    return elements[i].from == elements[i - 1].from + element_bytes &&
           elements[i].to == elements[i - 1].to + element_bytes;
  };
  for_each_run(elements.size(), follows, [&](size_t begin, size_t end) {
    const Index length = static_cast<Index>(end - begin) * element_bytes;
    Index size = widest;
    for (Index done = 0; done < length; done += size) {
      while (size > (overlap ? length : length - done)) size /= 2;
      const Index start = std::min(done, length - size);
      Moves& same_size = pieces[log2_of(size)];
      if (same_size.empty()) same_size.reserve(ceil_div(count_of(elements) * element_bytes, size));
      same_size.push_back({elements[begin].from + start, elements[begin].to + start});
    }
  });
  return pieces;
}

std::vector<Index> lines_of(std::span<const Move> moves, Index Move::* side, Index piece_bytes) {
  std::vector<Index> starts(moves.size());
  std::ranges::transform(moves, starts.begin(), side);
  if (!std::ranges::is_sorted(starts)) std::ranges::sort(starts);
  std::vector<Index> lines;
  lines.reserve(starts.size() + 1);
  for_each_run(
      starts.size(), [&](size_t i) { return starts[i] - starts[i - 1] <= line_bytes; },
      [&](size_t begin, size_t end) {
        const Index last = starts[end - 1] + piece_bytes - 1;
        for (Index at = starts[begin]; at <= last; at += line_bytes) lines.push_back(at);
        // A run that is not aligned reaches into one line more.
        if (last - lines.back() >= line_bytes / 4) lines.push_back(last);
      });
  return lines;
}

BlockCopy::BlockCopy(const Isa& isa, Index element_bytes, Moves rows, Moves columns)
    : element_bytes_(element_bytes) {
  sort_by_source(columns);
  const size_t single =
      join_pieces(rows, element_bytes, line_bytes, true)[log2_of(element_bytes)].size();
  if (2 * single > rows.size()) {
    for (const size_t side : {8, 4, 2}) {
      if (add_squares(isa, side, rows, columns)) return;
    }
  }
  add_copies(isa, std::move(rows), columns);
}

void BlockCopy::add_list(MoveFunction function, Index piece_bytes, Moves inner, Moves outer) {
  if (inner.empty() || outer.empty()) return;
  std::vector<Index> lines = lines_of(inner, &Move::from, piece_bytes);
  std::vector<Index> starts = lines_of(outer, &Move::from, 1);
  if (lines.size() * starts.size() > inner_lines_.size() * outer_lines_.size()) {
    inner_lines_ = std::move(lines);
    outer_lines_ = std::move(starts);
  }
  lists_.push_back({function, std::move(inner), std::move(outer)});
}

void BlockCopy::add_copies(const Isa& isa, Moves rows, const Moves& columns) {
  if (rows.empty() || columns.empty()) return;
  Pieces pieces = join_pieces(rows, element_bytes_, line_bytes, true);
  sort_by_source(rows);
  const bool along_rows = first_step(rows) <= first_step(columns);
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (pieces[i].empty()) continue;
    sort_by_source(pieces[i]);
    Moves inner = std::move(pieces[i]);
    Moves outer = columns;
    if (!along_rows) inner.swap(outer);
    if (inner.size() << i < least_inner_length * element_bytes_ && outer.size() > inner.size()) {
      inner.swap(outer);
    }
    add_list(isa.copy[i], Index{1} << i, std::move(inner), std::move(outer));
  }
}

// The source runs along the columns, or along rows that are far apart in the target. False if
// squares of this side would leave too much over.
bool BlockCopy::add_squares(const Isa& isa, size_t side, const Moves& rows, const Moves& columns) {
  const MoveFunction transpose = isa.transpose[log2_of(element_bytes_)][log2_of(Index(side))];
  if (transpose == nullptr) return false;
  const auto mostly = [](size_t rest, const Moves& all) { return 4 * rest <= all.size(); };
  if (!mostly(count_ungrouped(rows, &Move::to, side, element_bytes_), rows)) return false;
  const Grouped strips = group_along(rows, &Move::to, side, element_bytes_);
  const std::vector<const Move*> sorted = groups_by_source(strips.groups, side);

  if (mostly(count_ungrouped(columns, &Move::from, side, element_bytes_), columns)) {
    Grouped runs = group_along(columns, &Move::from, side, element_bytes_);
    Moves outer;
    outer.reserve(strips.groups.size());
    for (const Move* strip : sorted) outer.insert(outer.end(), strip, strip + side);
    add_list(transpose, Index(side) * element_bytes_, std::move(runs.groups), std::move(outer));
    add_copies(isa, rows, runs.rest);
  } else if (Grouped squares = stack_strips(sorted, side, element_bytes_);
             mostly(squares.rest.size(), rows)) {
    Moves outer;
    for (const Move& column : columns) outer.insert(outer.end(), side, column);
    add_list(transpose, Index(side) * element_bytes_, std::move(squares.groups), std::move(outer));
    add_copies(isa, std::move(squares.rest), columns);
  } else {
    return false;
  }
  add_copies(isa, strips.rest, columns);
  return true;
}

BlockCopy box_copy(const Isa& isa, Index element_bytes, Axes box) {
  sort_by_stride(box, &Axis::c);
  const std::span<const Axis> axes = box;
  size_t inner = 0;
  while (inner < axes.size() && volume_of(axes.first(inner)) < least_box_rows) ++inner;
  const auto moves_of = [&](std::span<const Axis> some) {
    Moves moves;
    moves.reserve(volume_of(some));
    for (const Offsets& at : positions_of(some)) {
      moves.push_back({at.a * element_bytes, at.c * element_bytes});
    }
    return moves;
  };
  return {isa, element_bytes, moves_of(axes.first(inner)), moves_of(axes.subspan(inner))};
}

}  // namespace einfold::cpu
