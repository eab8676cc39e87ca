#include "gpu/portable/routines.h"

#include <algorithm>

#include "gpu/dense.h"

namespace einfold::gpu::portable {
namespace {

// More reflectors at a time would add flops and workspace.
constexpr Index most_reflectors = 128;

// About half, in whole leaves.
Index first_half(Index count, Index leaf) { return round_up(count / 2, leaf); }

void subtract_product(const Batch& batch, const Factor& a, const Matrix& b, const Matrix& c,
                      Part part = Part::full) {
  multiply(batch, {a, {b}, c, {-1, 0}, {1, 0}, part});
}

void apply_lower(const Batch& batch, const Matrix& t, bool is_unit, bool inverts, const Matrix& b) {
  if (t.rows <= small_order) return apply_small_triangle(batch, t, is_unit, inverts, b);
  const Index half = first_half(t.rows, small_order);
  const Matrix top = block(b, 0, 0, half, b.columns);
  const Matrix bottom = from(b, half, 0);
  const Matrix corner = block(t, half, 0, t.rows - half, half);
  const auto on_top = [&] {
    apply_lower(batch, block(t, 0, 0, half, half), is_unit, inverts, top);
  };
  const auto below = [&] { apply_lower(batch, from(t, half, half), is_unit, inverts, bottom); };
  inverts ? on_top() : below();
  multiply(batch, {{corner}, {top}, bottom, {inverts ? -1.0 : 1.0, 0}, {1, 0}});
  inverts ? below() : on_top();
}

// An upper triangle is a lower one with its rows and columns reversed.
void apply_part(const Batch& batch, const Matrix& t, Part part, bool inverts, const Matrix& b) {
  if (b.rows == 0 || b.columns == 0) return;
  const bool is_unit = part == Part::below || part == Part::above;
  if (part == Part::lower || part == Part::below) return apply_lower(batch, t, is_unit, inverts, b);
  const Matrix reversed = transpose(upside_down(transpose(upside_down(t))));
  apply_lower(batch, reversed, is_unit, inverts, upside_down(b));
}

// Factors `count` columns from `first` on. Each panel exchanges the rows of the whole matrix.
void factor_lu_columns(const Batch& batch, const Matrix& a, const Matrix& status,
                       const Matrix& pivots, Index first, Index count) {
  const Index end = first + count;
  if (count <= panel_width && end <= a.rows) {
    panel_lu(batch, block(a, first, first, a.rows - first, count), status, from(pivots, first, 0),
             first);
    for (const Matrix& side : {block(a, 0, 0, a.rows, first), from(a, 0, end)}) {
      swap_rows(batch, side, block(pivots, 0, 0, end, 1), first);
    }
    return;
  }
  const Index half = end > a.rows ? a.rows : first_half(count, panel_width);
  const Index middle = first + half;
  factor_lu_columns(batch, a, status, pivots, first, half);
  const Matrix u = block(a, first, middle, half, end - middle);
  solve_triangle(batch, block(a, first, first, half, half), Part::below, u);
  if (middle == a.rows) return;
  subtract_product(batch, {block(a, middle, first, a.rows - middle, half)}, u,
                   block(a, middle, middle, a.rows - middle, u.columns));
  factor_lu_columns(batch, a, status, pivots, middle, u.columns);
}

// How many of a's reflectors are applied together.
Index reflectors_at_once(const Matrix& a) {
  const Index count = std::min(a.rows, a.columns);
  return count <= panel_width ? count : std::min(first_half(count, panel_width), most_reflectors);
}

// c = H^H c, where a = [v c]. With D = diag(tau), and L the part of v^H v below the diagonal,
// H^H = I - v (I + D^H L)^-1 D^H v^H, which also holds where tau is 0.
void reflect_rest(const Batch& batch, const Matrix& a, const Matrix& tau, void* workspace) {
  const Index count = tau.rows;
  const Factor v{block(a, 0, 0, a.rows, count), Factor::reflectors};
  const Factor v_adjoint{adjoint(v.matrix), Factor::reflectors, true};
  const Matrix c = from(a, 0, count);
  const Matrix both = matrix_at(workspace, a.dtype, count, a.columns);
  const Matrix gram = block(both, 0, 0, count, count);
  const Matrix weights = from(both, 0, count);
  multiply(batch, {v_adjoint, v, gram});
  multiply(batch, {v_adjoint, {c}, weights});
  assign(batch, both, 1, both, repeated(transpose(adjoint(tau)), a.columns));
  solve_triangle(batch, gram, Part::below, weights);
  subtract_product(batch, v, weights, c);
}

}  // namespace

void assign(const Batch& batch, const Matrix& c, double alpha, const Matrix& a, const Matrix& b,
            Part part) {
  if (c.rows == 0 || c.columns == 0) return;
  run_elementwise({.routine = Dense::combine,
                   .alpha = {alpha, 0},
                   .part = part,
                   .operands = {c, a, b},
                   .members = batch.members},
                  batch.stream);
}

void swap_rows(const Batch& batch, const Matrix& a, const Matrix& pivots, Index first) {
  if (a.columns == 0) return;
  run_elementwise({.routine = Dense::swap_rows,
                   .integers = {first},
                   .operands = {a, pivots},
                   .members = batch.members},
                  batch.stream);
}

void solve_triangle(const Batch& batch, const Matrix& t, Part part, const Matrix& b) {
  apply_part(batch, t, part, true, b);
}

void multiply_triangle(const Batch& batch, const Matrix& t, Part part, const Matrix& b) {
  apply_part(batch, t, part, false, b);
}

// L21 = A21 L11^-H, and L22 L22^H = A22 - L21 L21^H
void factor_cholesky(const Batch& batch, const Matrix& a, const Matrix& status, Index first) {
  if (a.rows <= small_order) return small_cholesky(batch, a, status, first);
  const Index half = first_half(a.rows, small_order);
  const Matrix top = block(a, 0, 0, half, half);
  const Matrix corner = block(a, half, 0, a.rows - half, half);
  factor_cholesky(batch, top, status, first);
  solve_triangle(batch, transpose(adjoint(top)), Part::lower, transpose(corner));
  subtract_product(batch, {corner}, adjoint(corner), from(a, half, half), Part::lower);
  factor_cholesky(batch, from(a, half, half), status, first + half);
}

void factor_lu(const Batch& batch, const Matrix& a, const Matrix& status, const Matrix& pivots) {
  factor_lu_columns(batch, a, status, pivots, 0, a.columns);
}

void factor_qr(const Batch& batch, const Matrix& a, const Matrix& tau, void* workspace) {
  for (Index done = 0; done < std::min(a.rows, a.columns);) {
    const Matrix rest = from(a, done, done);
    const Index count = reflectors_at_once(rest);
    const Matrix panel = block(rest, 0, 0, rest.rows, count);
    const Matrix taus = block(tau, done, 0, count, 1);
    count <= panel_width ? panel_qr(batch, panel, taus) : factor_qr(batch, panel, taus, workspace);
    if (count < rest.columns) reflect_rest(batch, rest, taus, workspace);
    done += count;
  }
}

Index qr_workspace(const Matrix& a) {
  const Index count = reflectors_at_once(a);
  return count < a.columns ? count * a.columns * size_of(a.dtype) : 0;
}

}  // namespace einfold::gpu::portable
