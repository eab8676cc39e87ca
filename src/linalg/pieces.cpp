#include "linalg/pieces.h"

#include <algorithm>

#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// Narrower pieces would run far below a product's rate.
constexpr Index least_cut_extent = 128;
constexpr Index least_qr_width = 8;

// About a quarter of a second of a file's or the host's time.
constexpr Index most_file_copy_bytes = 256 * MiB;
constexpr Index most_host_copy_bytes = 2 * GiB;

// Where to cut, so that the second piece is aligned too.
Index half_of(Index extent) { return round_up(extent / 2, extent >= 1024 ? 128 : 32); }

Scalar scalar_of(const std::array<double, 2>& parts) { return {parts[0], parts[1]}; }

// Calls piece(first, count) for both halves.
template <class Piece>
bool in_halves(Index extent, const Piece& piece) {
  if (extent < least_cut_extent) return false;
  piece(0, half_of(extent));
  piece(half_of(extent), extent - half_of(extent));
  return true;
}

void cut_members(Worker& worker, const DenseCall& call, std::span<const Argument> arguments,
                 double flops) {
  const Index members = arguments[0].matrix.members();
  for (const Span half : {Span{0, members / 2}, Span{members / 2, members}}) {
    std::vector some(arguments.begin(), arguments.end());
    for (Argument& each : some) {
      if (!each.matrix.empty()) each.matrix = each.matrix.member_range(half.begin, half.size());
    }
    worker.run(call, some, flops);
  }
}

// For a routine that treats each column of its first operand alike, or with `right` each row.
bool cut_sides(Worker& worker, const DenseCall& call, std::span<const Argument> arguments,
               double flops) {
  const Matrix& b = arguments[0].matrix;
  const Index extent = call.right ? b.rows() : b.columns();
  return in_halves(extent, [&](Index first, Index count) {
    std::vector some(arguments.begin(), arguments.end());
    some[0].matrix = call.right ? b.row_range(first, count) : b.column_range(first, count);
    worker.run(call, some, flops * static_cast<double>(count) / static_cast<double>(extent));
  });
}

bool cut_gemm(Worker& worker, Scalar alpha, const Matrix& a, const Matrix& b, Scalar beta,
              const Matrix& c) {
  const Index longest = std::max({c.rows(), c.columns(), a.columns()});
  return in_halves(longest, [&](Index first, Index count) {
    if (longest == c.columns())
      return gemm(worker, alpha, a, b.column_range(first, count), beta,
                  c.column_range(first, count));
    if (longest == c.rows())
      return gemm(worker, alpha, a.row_range(first, count), b, beta, c.row_range(first, count));
    gemm(worker, alpha, a.column_range(first, count), b.row_range(first, count),
         first == 0 ? beta : 1, c);
  });
}

bool cut_herk(Worker& worker, double alpha, const Matrix& a, double beta, const Matrix& c,
              Part part) {
  return in_halves(std::max(a.rows(), a.columns()), [&](Index first, Index count) {
    if (a.columns() > a.rows())
      return herk(worker, alpha, a.column_range(first, count), first == 0 ? beta : 1, c, part);
    const Matrix own = a.row_range(first, count);
    const Matrix before = a.row_range(0, first);
    herk(worker, alpha, own, beta, c.block(first, first, count, count), part);
    part == Part::lower
        ? gemm(worker, alpha, own, before.h(), beta, c.block(first, 0, count, first))
        : gemm(worker, alpha, before, own.h(), beta, c.block(0, first, first, count));
  });
}

// A sweep's work falls with the rows that are left.
bool cut_chase(Worker& worker, DenseCall call, std::span<const Argument> arguments, double flops) {
  constexpr size_t workspace = 2;  // the operands before and after it are bands and reflectors
  const Index sweeps = call.integers[0];
  const auto area = [rows = arguments[0].matrix.columns()](Index first, Index count) {
    return static_cast<double>(count * ((2 * (rows - first)) - count));
  };
  return in_halves(sweeps, [&](Index first, Index count) {
    std::vector some(arguments.begin(), arguments.end());
    for (size_t i = 0; i < some.size(); ++i) {
      Matrix& matrix = some[i].matrix;
      const bool is_reflectors = i % 2 == 1;
      if (i == workspace || matrix.empty()) continue;
      matrix = is_reflectors ? matrix.block(first, first, size_limit, count)
                             : matrix.column_range(first);
    }
    call.integers[0] = count;
    worker.run(call, some, flops * area(first, count) / area(0, sweeps));
  });
}

// Follows the factorization of a piece from column `first` on. `pivot` is the first that failed.
void take_status(Worker& worker, const Matrix& status, Index first, Index& pivot) {
  const Index found = worker.fetch<Index>(status, DType::int64).front();
  if (pivot == 0 && found != 0) pivot = first + found;
  if (first > 0) worker.send(&pivot, DType::int64, status);
}

// L11 L11^H = A11, L21 = A21 L11^-H, and L22 L22^H = A22 - L21 L21^H
bool cut_potrf(Worker& worker, const Matrix& a, const Matrix& status) {
  Index pivot = 0;
  return in_halves(a.rows(), [&](Index first, Index count) {
    if (pivot != 0) return;
    const Matrix left = a.block(first, 0, count, first);
    const Matrix square = a.block(first, first, count, count);
    trsm(worker, left, Triangle{a.block(0, 0, first, first), Part::lower}.h());
    herk(worker, -1, left, 1, square);
    potrf(worker, square, status);
    take_status(worker, status, first, pivot);
  });
}

// P1 [A11; A21] = [L11; L21] U11, U12 = L11^-1 A12, and P2 (A22 - L21 U12) = L22 U22
bool cut_getrf(Worker& worker, const Matrix& a, const Matrix& status, const Matrix& pivots) {
  Index pivot = 0;
  return in_halves(pivots.rows(), [&](Index first, Index count) {
    const Matrix own = pivots.row_range(first, count);
    const Matrix columns = a.column_range(first, first == 0 ? count : size_limit);
    const Matrix lower_left = a.block(first, 0, size_limit, first);
    swap_rows(worker, columns, pivots.row_range(0, first));
    trsm(worker, {a.block(0, 0, first, first), Part::below}, columns.row_range(0, first));
    gemm(worker, -1, lower_left, columns.row_range(0, first), 1, columns.row_range(first));
    getrf(worker, columns.row_range(first), own, status);
    take_status(worker, status, first, pivot);
    if (first == 0) return;
    swap_rows(worker, lower_left, own);
    std::vector<Index> rows = worker.fetch<Index>(own, DType::int64);
    for (Index& row : rows) row += first;
    worker.send(rows.data(), DType::int64, own);
  });
}

// Each panel's reflectors go to the columns after it as one block. Its part of R waits aside.
bool cut_geqrf(Worker& worker, const Matrix& a, const Matrix& tau) {
  const auto fits = [&](Index width) {
    const Index bytes = width * ((3 * width) + (2 * a.columns())) * size_of(a.dtype);
    return bytes + (8 * Stack::alignment) <= worker.available();
  };
  Index width = worker.is_cpu() ? 256 : 1024;
  while (width >= least_qr_width && (width >= tau.rows() || !fits(width))) width /= 2;
  if (width < least_qr_width) return false;
  for (Index j = 0; j < tau.rows(); j += width) {
    const Scope scope(worker);
    const Matrix own = tau.row_range(j, width);
    const Matrix v = a.block(j, j, size_limit, own.rows());
    const Matrix rest = a.from(j, j + own.rows());
    geqrf(worker, v, own);
    if (rest.empty()) break;
    const Matrix top = copy_of(worker, v.row_range(0, own.rows()), a.dtype);
    const Matrix t = worker.allocate(a.dtype, own.rows(), own.rows());
    larft(worker, v, own, t);
    larfb(worker, v, t.h(), rest);
    worker.copy(top, v.row_range(0, own.rows()));
  }
  return true;
}

}  // namespace

bool run_in_pieces(Worker& worker, const DenseCall& call, std::span<const Argument> arguments,
                   double flops) {
  const auto operand = [&](size_t number) { return arguments[number].matrix; };
  const Matrix a = operand(0);
  if (a.members() > 1) {
    cut_members(worker, call, arguments, flops);
    return true;
  }
  // These pieces take no memory and add no flops, so a dry run is spared their great number.
  if (call.routine <= Dense::trmm && worker.session().dry()) return false;
  switch (call.routine) {
    case Dense::gemm:
      return cut_gemm(worker, scalar_of(call.alpha), operand(1), operand(2), scalar_of(call.beta),
                      a);
    case Dense::herk:
      return cut_herk(worker, call.alpha[0], operand(1), call.beta[0], a, call.part);
    case Dense::trsm:
    case Dense::trmm:
    case Dense::getrs:
    case Dense::unchase: return cut_sides(worker, call, arguments, flops);
    case Dense::chase: return cut_chase(worker, call, arguments, flops);
    case Dense::potrf: return cut_potrf(worker, call.part == Part::lower ? a : a.t(), operand(1));
    case Dense::getrf:
      return cut_getrf(worker, a, operand(1),
                       operand(2).row_range(0, std::min(a.rows(), a.columns())));
    case Dense::geqrf:
      return cut_geqrf(worker, a, operand(2).row_range(0, std::min(a.rows(), a.columns())));
    default: return false;
  }
}

// The cut goes across the longest stride of the slower side, whose runs thus stay whole.
bool copy_in_pieces(Worker& worker, const Matrix& from, const Matrix& to) {
  const auto limit = [](const Matrix& side) {
    if (side.where().is_gpu()) return size_limit;
    return side.storage.device.is_cpu() ? most_host_copy_bytes : most_file_copy_bytes;
  };
  const Matrix& slower = limit(from) < limit(to) ? from : to;
  if (slower.bytes() <= limit(slower)) return false;
  const auto across = [&](size_t axis) {
    return slower.box.extents[axis] == 1 ? -1 : std::abs(slower.strides[axis]);
  };
  const size_t axis = std::ranges::max({size_t{0}, size_t{1}, size_t{2}}, {}, across);
  const Index extent = slower.box.extents[axis];
  const Index pieces = std::min(ceil_div(slower.bytes(), limit(slower)), extent);
  worker.session().repeat(pieces, [&](Index number) {
    const Index first = share_begin(extent, pieces, number);
    const Index count = share_begin(extent, pieces, number + 1) - first;
    const auto piece = [&](const Matrix& side) {
      if (axis == 2) return side.member_range(first, count);
      return axis == 0 ? side.row_range(first, count) : side.column_range(first, count);
    };
    worker.copy(piece(from), piece(to));
  });
  return true;
}

}  // namespace einfold::linalg
