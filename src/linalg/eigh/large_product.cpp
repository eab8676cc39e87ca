#include "linalg/eigh/large_product.h"

#include <algorithm>

#include "device/gpu/portable.h"

namespace einfold::linalg::two_stage {
namespace {

// With a shorter side, packing the operands costs what the split product saves.
constexpr Index least_split_side = 512;

// A product that needs more is halved, and one that gets less than half of it is not split.
constexpr Index most_split_workspace = 512 * MiB;

}  // namespace

// The room is taken even if it is too little, so that a smaller product never takes more.
void large_product(Worker& worker, double alpha, Matrix a, Matrix b, bool accumulates,
                   const Matrix& c) {
  const auto plain = [&] { gemm(worker, alpha, a, b, accumulates ? 1 : 0, c); };
  if (worker.is_cpu() || gpu::is_portable(worker.id().place) ||
      real_type_of(c.dtype) != DType::float32 ||
      std::min({c.rows(), c.columns(), a.columns()}) < least_split_side) {
    return plain();
  }
  // The kernels neither scale nor conjugate, so a copy of one operand does that.
  Matrix& changed = a.conjugated ? a : b;
  const Index copy_bytes =
      alpha != 1 || changed.conjugated ? round_up(changed.bytes(), Stack::alignment) : 0;
  const Index wanted = copy_bytes + std::min(4 * (a.bytes() + b.bytes()), most_split_workspace);
  const Scope scope(worker);
  const Matrix room = worker.allocate(
      DType::uint8, std::min(wanted, round_down(worker.available(), Stack::alignment)));
  const bool has_room = room.rows() >= std::min(wanted, copy_bytes + (most_split_workspace / 2));
  if (!has_room || (a.conjugated && b.conjugated)) return plain();
  if (copy_bytes > 0) {
    const Matrix source = changed.is_row_major() ? changed.t() : changed;
    const Matrix copy(room.storage, c.dtype, source.rows(), source.columns());
    add(worker, alpha, source, 0, copy);
    changed = changed.is_row_major() ? copy.t() : copy;
  }
  worker.run({.routine = Dense::gemm, .beta = {accumulates ? 1.0 : 0.0, 0}},
             {written(c), read(a), read(b), written(room.row_range(copy_bytes))},
             2 * static_cast<double>(c.elements()) * static_cast<double>(a.columns()));
}

}  // namespace einfold::linalg::two_stage
