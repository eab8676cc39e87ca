#include "linalg/tiles.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/errors.h"
#include "linalg/routines.h"

namespace einfold::linalg {
namespace {

// The tile size for memory-bound passes, such as filling, scaling and measuring.
constexpr Index pass_bytes = 32 * MiB;

bool is_low(Part part) { return part == Part::lower || part == Part::below; }

// Calls visit(tile, its Part) on tiles in the worker's memory that cover `part` of `home`. Each is
// at() its place in `home`, or if that is row-major, may be a tile of its transpose. A tile that
// crosses the diagonal starts on the diagonal.
template <class Visit>
void for_each_tile(Worker& worker, Matrix home, DType dtype, Part part, Use use,
                   const Visit& visit) {
  if (home.empty()) return;
  home = home.at(0, 0);
  if (worker.holds(home) && home.dtype == dtype) return visit(home, part);
  if (home.is_row_major()) std::tie(home, part) = std::tuple(home.t(), transposed(part));
  Session& session = worker.session();
  const Scope scope(session);
  const Index room = std::clamp<Index>(std::min(worker.available(), pass_bytes) / size_of(dtype), 1,
                                       home.elements());
  const Matrix buffer = worker.allocate(dtype, room);
  const auto pass = [&](const Matrix& piece, Part within) {
    Matrix tile = buffer.reshaped(piece.rows(), piece.columns(), piece.members());
    tile.box = piece.box;
    if (use != Use::write || within != Part::full) worker.copy(piece, tile);
    visit(tile, within);
    if (use != Use::read) worker.copy(tile, piece);
  };
  const Index rows = home.rows();
  const Index whole_members = room / (rows * home.columns());
  const auto side = static_cast<Index>(std::sqrt(static_cast<double>(room)));
  const bool is_full = part == Part::full;
  const Index height = whole_members > 0 ? rows : std::min(rows, is_full ? room : side);
  const Index width = whole_members > 0 || is_full ? room / height : side;
  const Index count = std::max<Index>(whole_members, 1);
  for (Index member = 0; member < home.members(); member += count) {
    session.repeat(ceil_div(home.columns(), width), [&](Index step) {
      const Index j = step * width;
      const Index top = is_low(part) ? j : 0;
      const Index bottom = is_full || is_low(part) ? rows : std::min(j + 1, rows);
      session.repeat(ceil_div(std::max<Index>(bottom - top, 0), height), [&](Index number) {
        const Index i = top + (number * height);
        pass(home.member_range(member, count).block(i, j, height, width),
             i == j ? part : Part::full);
      });
    });
  }
}

// Cuts `part` of a patch into what lies beside the matrix's diagonal, and what starts on it.
std::array<std::pair<Matrix, Part>, 2> cut_at_diagonal(const Matrix& patch, Part part) {
  if (part == Part::full) return {{{patch, part}, {}}};
  const Index top = std::max<Index>(patch.column() - patch.row(), 0);
  const Index left = std::max<Index>(patch.row() - patch.column(), 0);
  return {{{is_low(part) ? patch.column_range(0, left) : patch.row_range(0, top), Part::full},
           {patch.from(top, left), part}}};
}

// Calls change(worker, tile, its Part) on tiles that cover `part` of this rank's patches.
template <class Change>
void revise(Session& session, const Matrix& home, Part part, Use use, const Change& change) {
  for (const Matrix& patch : patches_of(home)) {
    Worker& worker = worker_near(session, patch);
    for (const auto& [piece, meets] : cut_at_diagonal(patch, part)) {
      for_each_tile(worker, piece, piece.dtype, meets, use,
                    [&](const Matrix& tile, Part within) { change(worker, tile, within); });
    }
  }
}

void add_sizes(Worker& worker, const Matrix& home, DType dtype, Part part, std::span<Sizes> all) {
  const Index group = std::clamp<Index>(worker.available() / 64, 1, Index{1} << 20);
  for (Index first = 0; first < home.members() && !home.empty(); first += group) {
    const Scope scope(worker);
    const Matrix some = home.member_range(first, group);
    const Matrix sizes = worker.allocate(DType::float64, 2, 1, some.members());
    fill(worker, sizes, 0);
    for_each_tile(worker, some, dtype, part, Use::read, [&](const Matrix& tile, Part within) {
      measure(worker, tile, sizes.member_range(tile.box.origin[2], tile.members()), within);
    });
    const std::vector<double> found = worker.fetch<double>(sizes, DType::float64);
    for (Index i = 0; i < some.members(); ++i) {
      auto& [largest, squares] = all[first + i];
      largest = std::max(largest, found[2 * i]);
      squares += found[(2 * i) + 1];
    }
  }
}

}  // namespace

Worker& worker_near(Session& session, const Matrix& home) {
  for (int number = 0; number < session.worker_count(); ++number) {
    if (session.worker(number).holds(home)) return session.worker(number);
  }
  return session.host();
}

bool is_ready(const Worker& worker, const Matrix& matrix, DType dtype) {
  return worker.holds(matrix) && matrix.dtype == dtype && matrix.is_column_major() &&
         !matrix.conjugated;
}

Matrix copy_of(Worker& worker, const Matrix& home, DType dtype) {
  const Matrix copy = worker.allocate(dtype, home.rows(), home.columns(), home.members());
  worker.copy(home, copy);
  return copy;
}

Matrix bring(Worker& worker, const Matrix& home, DType dtype) {
  return is_ready(worker, home, dtype) ? home : copy_of(worker, home, dtype);
}

Matrix room_for(Worker& worker, const Matrix& home) {
  if (is_ready(worker, home, home.dtype)) return home;
  return worker.allocate(home.dtype, home.rows(), home.columns(), home.members());
}

Slots::Slots(Worker& worker, DType dtype, Index elements, int count, bool row_major)
    : worker_(&worker), row_major_(row_major) {
  for (int i = 0; i < count; ++i) buffers_.push_back(worker.allocate(dtype, elements));
}

Matrix Slots::next(Index rows, Index columns) {
  const Matrix& buffer = buffers_[uses_++ % buffers_.size()];
  if (rows * columns > buffer.rows()) fail_internal("a tile is larger than its slot");
  return row_major_ ? buffer.reshaped(columns, rows).t() : buffer.reshaped(rows, columns);
}

Matrix Slots::load(const Matrix& home) {
  const Matrix tile = next(home.rows(), home.columns()).at(home.row(), home.column());
  worker_->copy(home, tile);
  return tile;
}

void fill_home(Session& session, const Matrix& home, double value, Part part) {
  revise(session, home, part, Use::write, [&](Worker& worker, const Matrix& tile, Part within) {
    fill(worker, tile, value, within);
  });
}

void scale_home(Session& session, const Matrix& home, double factor) {
  if (factor == 1 && !session.dry()) return;  // a dry run cannot know the factor
  revise(session, home, Part::full, Use::update,
         [&](Worker& worker, const Matrix& tile, Part) { scale(worker, tile, factor); });
}

void conjugate_home(Session& session, const Matrix& home) {
  revise(session, home, Part::full, Use::update,
         [](Worker& worker, const Matrix& tile, Part) { add(worker, 1, tile.conj(), 0, tile); });
}

void weigh_rows(Worker& worker, const Matrix& home, std::span<const double> weights) {
  if (home.empty()) return;
  if (home.is_sharded()) {
    for (const Matrix& patch : patches_of(home)) {
      weigh_rows(worker_near(worker.session(), patch), patch, weights.subspan(patch.row()));
    }
    return;
  }
  const Scope scope(worker);
  const Matrix factors = worker.allocate(real_type_of(home.dtype), home.rows(), 1, home.members());
  worker.send(weights.data(), DType::float64, factors);
  const bool flips = home.is_row_major();
  const auto weigh = [&](const Matrix& tile, Part) {
    const Matrix rows = flips ? tile.t() : tile;
    const Matrix some = factors.member_range(rows.box.origin[2], rows.members());
    scale_rows(worker, rows, some.row_range(rows.row(), rows.rows()));
  };
  for_each_tile(worker, flips ? home.t() : home, home.dtype, Part::full, Use::update, weigh);
}

std::vector<Sizes> sizes_of(Session& session, const Matrix& home, DType dtype, Part part) {
  Team& team = session.team_of(home);
  const Index share = ceil_div(home.rows(), team.size());
  std::vector<Sizes> all(home.members());
  for (Matrix patch : patches_of(home)) {
    if (home.is_sharded() && home.shards->is_replicated)
      patch = patch.row_range(team.rank() * share, share);
    for (const auto& [piece, meets] : cut_at_diagonal(patch, part)) {
      add_sizes(worker_near(session, patch), piece, dtype, meets, all);
    }
  }
  if (team.is_alone()) return all;
  std::vector squares{all[0].squares};
  team.sum(squares);
  // Doubles that are not negative compare as their bits do, so an integer maximum serves.
  return {{std::bit_cast<double>(team.largest(std::bit_cast<Index>(all[0].largest))), squares[0]}};
}

}  // namespace einfold::linalg
