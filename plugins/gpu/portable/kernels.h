// The kernels of the portable dense routines. Their threads meet only at their block's barrier, and
// their blocks never meet, so they assume nothing of a GPU's warps or of its scheduler.
#pragma once

#include "gpu/portable/scratch.h"
#include "gpu/portable/views.h"

namespace einfold::gpu::portable {

// Where the launches go, and how many members each matrix has.
struct Batch {
  cudaStream_t stream;
  Scratch& scratch;
  Index members = 1;
};

// An operand of a product. A triangle may stand for reflectors, which have ones on the diagonal and
// zeros beyond it.
struct Factor {
  enum Form : std::uint8_t { general, reflectors };

  Matrix matrix;
  Form form = general;
  bool is_upper = false;
};

// c = alpha a b + beta c, in `part` of c. With a triangle, c is Hermitian.
struct Product {
  Factor a, b;
  Matrix c;
  std::array<double, 2> alpha{1, 0}, beta{0, 0};
  Part part = Part::full;
};
void multiply(const Batch& batch, const Product& product);

// For lower triangles of up to this order: b = t^-1 b or b = t b, and Cholesky. `first` is the
// number of the columns that came before, from which `status` counts.
inline constexpr int small_order = 32;
void apply_small_triangle(const Batch& batch, const Matrix& t, bool unit_diagonal, bool inverts,
                          const Matrix& b);
void small_cholesky(const Batch& batch, const Matrix& a, const Matrix& status, Index first);

// For up to this many columns, and no fewer rows. The pivots count from `first` too.
inline constexpr int panel_width = 16;
void panel_lu(const Batch& batch, const Matrix& a, const Matrix& status, const Matrix& pivots,
              Index first);
void panel_qr(const Batch& batch, const Matrix& a, const Matrix& tau);

// As Dense::chase and Dense::unchase. The second is slow, and takes any width.
void chase_band(const Batch& batch, const DenseCall& call);
void unchase_singly(cudaStream_t stream, const DenseCall& call);

// The reflectors of the sweeps from `sweep` on, one member for each step from `step` on: whole in
// `v`, and times their taus in `scaled`. Both have two full bands' rows, and one's columns.
void gather_reflectors(const Batch& batch, const Matrix& reflectors, Index sweep, Index step,
                       const Matrix& v, const Matrix& scaled);

}  // namespace einfold::gpu::portable
