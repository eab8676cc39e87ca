#include "gpu/portable/dense.h"

#include <algorithm>

#include "base/eigh_sizes.h"
#include "base/errors.h"
#include "gpu/dense.h"
#include "gpu/eigh.h"
#include "gpu/portable/routines.h"

namespace einfold::gpu::portable {
namespace {

void run_triangular(const Batch& batch, const DenseCall& call) {
  Part part = call.part;
  if (call.unit_diagonal) part = part == Part::lower ? Part::below : Part::above;
  const Matrix& b = call.operands[0];
  const Matrix& t = call.operands[1];
  if (call.alpha != std::array{1.0, 0.0}) {
    run_elementwise({.routine = Dense::combine,
                     .alpha = {0, 0},
                     .beta = call.alpha,
                     .operands = {b},
                     .members = batch.members},
                    batch.stream);
  }
  const auto apply = call.routine == Dense::trsm ? solve_triangle : multiply_triangle;
  call.right ? apply(batch, transpose(t), transposed(part), transpose(b))
             : apply(batch, t, part, b);
}

// As in LAPACK's larft: with S the part of v^H v above the diagonal, t = (I + D S)^-1 D.
void factor_band_panel(const Batch& batch, const DenseCall& call) {
  const Matrix& a = call.operands[0];
  const Matrix& t = call.operands[2];
  const Index top = std::min(call.operands[1].rows / 2, a.rows);
  const Matrix square = block(a, 0, 0, top, a.columns);
  const Matrix panel = from(a, top, 0);
  const Index count = std::min(panel.rows, a.columns);
  const Matrix tau = matrix_at(call.operands[3].data, a.dtype, count, 1);
  factor_qr(batch, panel, tau, end_of(tau, 1));

  Matrix band = call.operands[1];
  band.column_stride -= 1;  // which makes it look dense
  const Matrix r = block(panel, 0, 0, count, a.columns);
  assign(batch, block(band, 0, 0, top, a.columns), 1, square, {}, Part::lower);
  assign(batch, block(band, top, 0, count, a.columns), 1, r, {}, Part::upper);
  assign(batch, square, 0);
  assign(batch, r, 0, {}, {}, Part::above);
  assign(batch, diagonal(r), 1);

  const Matrix v = block(panel, 0, 0, panel.rows, count);
  const Matrix gram = matrix_at(end_of(tau, 1), a.dtype, count, count);
  const Matrix triangle = block(t, 0, 0, count, count);
  multiply(batch, {{adjoint(v)}, {v}, gram});
  assign(batch, gram, 1, gram, repeated(tau, count));
  assign(batch, t, 0);
  assign(batch, diagonal(triangle), 1, tau);
  solve_triangle(batch, gram, Part::above, triangle);
}

// x = x - u v^H x, in as many columns at a time as the scratch memory holds.
void reflect_block(Queue& queue, RunGemm gemm, const Matrix& v, const Matrix& u, const Matrix& x) {
  const Index width = Scratch::part_bytes / size_of(x.dtype) / v.columns;
  for (Index first = 0; first < x.columns; first += width) {
    const Matrix some = block(x, 0, first, v.rows, std::min(width, x.columns - first));
    const Matrix w = matrix_at(queue.scratch.for_routines(), x.dtype, v.columns, some.columns);
    gemm(queue, {.operands = {w, adjoint(v), some}});
    gemm(queue, {.alpha = {-1, 0}, .beta = {1, 0}, .operands = {some, u, w}});
  }
}

}  // namespace

// The reflectors of 64 sweeps at one step form a block I - u v^H, where u = v D (I + S D)^-1. The
// last sweeps go first.
void undo_chase(Queue& queue, const DenseCall& call, RunGemm gemm) {
  constexpr Index height = Index{2} * full_band;
  const Matrix& x = call.operands[0];
  const Matrix& reflectors = call.operands[1];
  const Index room = unchase_workspace(x.rows, call.integers[0], kind_of(x.dtype) == Kind::complex);
  const Index at_once = room / size_of(x.dtype) / (((2 * height) + full_band) * full_band);
  if (at_once == 0 || call.integers[2] != 0) return unchase_singly(queue.stream, call);
  const Matrix v = matrix_at(call.operands[2].data, x.dtype, height, full_band);
  const Matrix u = matrix_at(end_of(v, at_once), x.dtype, height, full_band);
  const Matrix gram = matrix_at(end_of(u, at_once), x.dtype, full_band, full_band);
  for (Index sweep = round_down(reflectors.columns - 1, full_band); sweep >= 0;
       sweep -= full_band) {
    const Index steps = ceil_div(x.rows - sweep - 1, full_band);
    for (Index step = 0; step < steps; ++step) {
      if (step % at_once == 0) {
        const Batch blocks{queue.stream, queue.scratch, std::min(at_once, steps - step)};
        gather_reflectors(blocks, reflectors, sweep, step, v, u);
        multiply(blocks, {{adjoint(v)}, {u}, gram});
        solve_triangle(blocks, transpose(gram), Part::below, transpose(u));
      }
      const Matrix rows = from(x, sweep + 1 + (step * full_band), 0);
      const auto own = [&](const Matrix& all) {
        return block(all, 0, step % at_once * full_band, std::min(height, rows.rows), full_band);
      };
      reflect_block(queue, gemm, own(v), own(u), rows);
    }
  }
}

DenseWorkspace dense_workspace(const DenseCall& call) {
  return {call.routine == Dense::geqrf ? call.members * qr_workspace(call.operands[0]) : 0, 0};
}

void run_dense(Queue& queue, const DenseCall& call) {
  const Batch batch{queue.stream, queue.scratch, call.members};
  const Matrix& c = call.operands[0];
  const Matrix& a = call.operands[1];
  const Matrix& b = call.operands[2];
  switch (call.routine) {
    case Dense::gemm: return multiply(batch, {{a}, {b}, c, call.alpha, call.beta});
    case Dense::herk:
      return multiply(batch, {{a}, {adjoint(a)}, c, call.alpha, call.beta, call.part});
    case Dense::trsm:
    case Dense::trmm: return run_triangular(batch, call);
    case Dense::combine:
    case Dense::measure:
    case Dense::swap_rows: return run_elementwise(call, queue.stream);
    case Dense::potrf:
      return factor_cholesky(batch, call.part == Part::lower ? c : transpose(c), a);
    case Dense::getrf: return factor_lu(batch, c, a, b);
    case Dense::getrs:
      swap_rows(batch, c, b);
      solve_triangle(batch, a, Part::below, c);
      return solve_triangle(batch, a, Part::upper, c);
    case Dense::geqrf: return factor_qr(batch, c, b, call.workspace);
    case Dense::band_panel: return factor_band_panel(batch, call);
    case Dense::chase: return chase_band(batch, call);
    case Dense::unchase: return undo_chase(queue, call, run_dense);
    case Dense::secular:
    case Dense::secular_vectors:
    case Dense::undeflate: return check(eigh::merge(call, queue.stream), "eigh's merge");
    default: fail_internal("the portable kernels have no ", describe(call));
  }
}

}  // namespace einfold::gpu::portable
