#include "linalg/tiles.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "linalg/routines.h"

namespace einfold::linalg {
namespace {

// The tile size for memory-bound passes, such as filling, scaling and measuring.
constexpr Index pass_bytes = 32 * MiB;

// A product runs near its peak rate at product_depth, and transfers keep up at product_side.
constexpr Index product_depth = 1024;
constexpr Index product_side = 8192;

// The worker whose memory holds `home`, so that no data moves, or else the host.
Worker& worker_near(Session& session, const Matrix& home) {
  for (int number = 0; number < session.worker_count(); ++number) {
    if (session.worker(number).holds(home)) return session.worker(number);
  }
  return session.host();
}

// Calls visit(tile, index of its first member, its Part) for each tile of `home` that meets `part`.
// Tiles have at most `room` elements, and a tile that crosses the diagonal starts on the diagonal.
template <class Visit>
void for_each_tile(Session& session, Matrix home, Part part, Index room, const Visit& visit) {
  if (home.is_row_major()) std::tie(home, part) = std::tuple(home.t(), transposed(part));
  const Index whole_members = room / (home.rows * home.columns);
  const auto side = static_cast<Index>(std::sqrt(static_cast<double>(room)));
  const bool is_full = part == Part::full;
  const Index height = whole_members > 0 ? home.rows : std::min(home.rows, is_full ? room : side);
  const Index width = whole_members > 0 || is_full ? room / height : side;
  const Index count = std::max<Index>(whole_members, 1);
  const bool is_low = part == Part::lower || part == Part::below;
  for (Index member = 0; member < home.members; member += count) {
    session.repeat(ceil_div(home.columns, width), [&](Index step) {
      const Index j = step * width;
      const Index top = !is_full && is_low ? j : 0;
      const Index bottom = is_full || is_low ? home.rows : std::min(j + 1, home.rows);
      session.repeat(ceil_div(std::max<Index>(bottom - top, 0), height), [&](Index number) {
        const Index i = top + (number * height);
        visit(home.member_range(member, count).block(i, j, height, width), member,
              i == j ? part : Part::full);
      });
    });
  }
}

Matrix pass_buffer(Worker& worker, const Matrix& home, DType dtype) {
  const Index room = std::min(worker.available(), pass_bytes) / size_of(dtype);
  return worker.allocate(dtype, std::clamp<Index>(room, 1, home.elements()));
}

}  // namespace

bool is_ready(const Worker& worker, const Matrix& matrix, DType dtype) {
  return worker.holds(matrix) && matrix.dtype == dtype && matrix.is_column_major() &&
         !matrix.conjugated;
}

Matrix copy_of(Worker& worker, const Matrix& home, DType dtype) {
  const Matrix copy = worker.allocate(dtype, home.rows, home.columns, home.members);
  worker.copy(home, copy);
  return copy;
}

Matrix bring(Worker& worker, const Matrix& home, DType dtype) {
  return is_ready(worker, home, dtype) ? home : copy_of(worker, home, dtype);
}

Matrix room_for(Worker& worker, const Matrix& home) {
  if (is_ready(worker, home, home.dtype)) return home;
  return worker.allocate(home.dtype, home.rows, home.columns, home.members);
}

Slots::Slots(Worker& worker, DType dtype, Index elements, int count, bool row_major)
    : worker_(&worker), row_major_(row_major) {
  for (int i = 0; i < count; ++i) buffers_.push_back(worker.allocate(dtype, elements));
}

Matrix Slots::next(Index rows, Index columns) {
  const Matrix& buffer = buffers_[uses_++ % buffers_.size()];
  if (rows * columns > buffer.rows) fail_internal("a tile is larger than its slot");
  return row_major_ ? buffer.reshaped(columns, rows).t() : buffer.reshaped(rows, columns);
}

Matrix Slots::load(const Matrix& home) {
  const Matrix tile = next(home.rows, home.columns);
  worker_->copy(home, tile);
  return tile;
}

void multiply(Session& session, double alpha, const Matrix& a, const Matrix& b, double beta,
              const Matrix& c) {
  if (c.empty()) return;
  if (c.is_row_major()) return multiply(session, alpha, b.t(), a.t(), beta, c.t());
  const Scope scope(session);
  const DType dtype = promote(std::array{a.dtype, c.dtype});
  // Room for two tiles each of a, b and c. If c is narrow, its tiles grow taller to use the room.
  const Index room = session.worker().available() / size_of(dtype) / 7;
  const auto side = std::clamp<Index>(static_cast<Index>(std::sqrt(room)), 8, product_side);
  const Index area = side * side;
  const Index depth_needed = std::clamp<Index>(a.columns, 1, std::min(side, product_depth));
  const Index width = std::min(c.columns, side);
  const Index height = std::min(ceil_div(c.rows, c.columns > width ? 1 : session.worker_count()),
                                area / std::max(width, depth_needed));
  const Index depth =
      std::clamp<Index>(a.columns, 1, std::max(depth_needed, area / 8 / std::max(height, width)));

  // A factor stays in its home's order wherever BLAS can take it so.
  const auto load = [&](Slots& slots, const Matrix& home) {
    return home.is_row_major() ? slots.load(home.conjugated ? home.h() : home.t())
                               : slots.load(home);
  };
  const auto seen = [](const Matrix& tile, const Matrix& home) {
    if (!home.is_row_major()) return tile;
    return home.conjugated ? tile.h() : tile.t();
  };
  std::vector<std::array<Slots, 3>> slots;
  for (int number = 0; number < session.worker_count(); ++number) {
    Worker& worker = session.worker(number);
    slots.push_back({Slots(worker, dtype, height * depth), Slots(worker, dtype, depth * width),
                     Slots(worker, dtype, height * width)});
  }
  const Index tiles_down = ceil_div(c.rows, height);
  session.repeat(tiles_down * ceil_div(c.columns, width), [&](Index number) {
    const Index i = number % tiles_down * height;
    const Index j = number / tiles_down * width;
    Worker& worker = session.worker(number);
    auto& [for_a, for_b, for_c] = slots[number % session.worker_count()];
    const Matrix home = c.block(i, j, height, width);
    const Matrix sum = beta == 0 ? for_c.next(home.rows, home.columns) : for_c.load(home);
    session.repeat(std::max<Index>(ceil_div(a.columns, depth), 1), [&](Index step) {
      const Index k = step * depth;
      const Matrix left = a.block(i, k, height, depth);
      const Matrix right = b.block(k, j, depth, width);
      gemm(worker, alpha, seen(load(for_a, left), left), seen(load(for_b, right), right),
           k == 0 ? beta : 1, sum);
    });
    worker.copy(sum, home);
  });
}

void fill_home(Session& session, const Matrix& home, double value, Part part) {
  if (home.empty()) return;
  Worker& worker = worker_near(session, home);
  if (worker.holds(home)) return fill(worker, home, value, part);
  const Scope scope(session);
  const Matrix buffer = pass_buffer(worker, home, home.dtype);
  for_each_tile(session, home, part, buffer.rows, [&](const Matrix& piece, Index, Part within) {
    const Matrix tile = buffer.reshaped(piece.rows, piece.columns, piece.members);
    if (within != Part::full) worker.copy(piece, tile);
    fill(worker, tile, value, within);
    worker.copy(tile, piece);
  });
}

void scale_home(Session& session, const Matrix& home, double factor) {
  if (home.empty() || (factor == 1 && !session.dry())) return;  // a dry run cannot know the factor
  Worker& worker = worker_near(session, home);
  if (worker.holds(home)) return scale(worker, home, factor);
  const Scope scope(session);
  const Matrix buffer = pass_buffer(worker, home, home.dtype);
  for_each_tile(session, home, Part::full, buffer.rows, [&](const Matrix& piece, Index, Part) {
    const Matrix tile = buffer.reshaped(piece.rows, piece.columns, piece.members);
    worker.copy(piece, tile);
    scale(worker, tile, factor);
    worker.copy(tile, piece);
  });
}

void weigh_rows(Worker& worker, const Matrix& home, const std::vector<double>& weights) {
  if (home.empty()) return;
  const Scope scope(worker);
  const Matrix factors = worker.allocate(real_type_of(home.dtype), home.rows, 1, home.members);
  worker.send(weights.data(), DType::float64, factors);
  if (worker.holds(home)) return scale_rows(worker, home, factors);
  const bool by_rows = home.is_row_major();
  const Matrix lines = by_rows ? home.t() : home;
  const Index room = std::min(worker.available(), pass_bytes) / size_of(home.dtype);
  const Index width = std::max<Index>(room / lines.rows / lines.members, 1);
  worker.session().repeat(ceil_div(lines.columns, width), [&](Index number) {
    const Index j = number * width;
    const Scope step(worker);
    const Matrix slab = copy_of(worker, lines.column_range(j, width), home.dtype);
    scale_rows(worker, by_rows ? slab.t() : slab, by_rows ? factors.row_range(j, width) : factors);
    worker.copy(slab, lines.column_range(j, width));
  });
}

std::vector<Sizes> sizes_of(Session& session, const Matrix& home, DType dtype, Part part) {
  std::vector<Sizes> all(home.members);
  if (home.empty()) return all;
  Worker& worker = worker_near(session, home);
  const Index group = std::clamp<Index>(worker.available() / 64, 1, Index{1} << 20);
  for (Index first = 0; first < home.members; first += group) {
    const Scope scope(session);
    const Matrix some = home.member_range(first, group);
    const Matrix sizes = worker.allocate(DType::float64, 2, 1, some.members);
    fill(worker, sizes, 0);
    if (worker.holds(some) && some.dtype == dtype) {
      measure(worker, some, sizes, part);
    } else {
      const Matrix buffer = pass_buffer(worker, some, dtype);
      for_each_tile(session, some, part, buffer.rows,
                    [&](const Matrix& piece, Index member, Part within) {
                      const Matrix tile = buffer.reshaped(piece.rows, piece.columns, piece.members);
                      worker.copy(piece, tile);
                      measure(worker, tile, sizes.member_range(member, piece.members), within);
                    });
    }
    const std::vector<double> found = worker.fetch<double>(sizes, DType::float64);
    for (Index i = 0; i < some.members; ++i) all[first + i] = {found[2 * i], found[(2 * i) + 1]};
  }
  return all;
}

}  // namespace einfold::linalg
