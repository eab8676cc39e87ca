// A call of dense linear algebra, as it crosses a device table: a routine and its operands.
#pragma once

#include <array>
#include <cstddef>
#include <string>

#include "base/dtype.h"

namespace einfold {

// The operands are listed in their order. Every routine works on each member of a batch.
// `status` is one int32: 0, or the pivot that failed, counted from 1, or any other number if the
// routine did not converge. `pivots` are int64 and count from 1, as in LAPACK.
enum class Dense : std::uint8_t {
  // The result is column-major, and the other operands have a blas_form().
  gemm,  // c a b: c = alpha a b + beta c
  herk,  // c a: c = alpha a a^H + beta c, in `part` of c
  trsm,  // b t: b = alpha t^-1 b, or b t^-1 if `right`; `part` of t is read
  trmm,  // b t: b = alpha t b, or b t if `right`

  // Any strides, 0 among them.
  combine,  // c a b: c = alpha a * b + beta c by elements, in `part`; a and b may be absent or real
  measure,  // sizes a: two float64s take in `part` of alpha a: max(|re|, |im|), sum of squares
  // `flaws` is one int32 for each member. If it is given, entries that are not finite become 0 and
  // set it to a_not_finite, or with integers[0] to b_not_finite; more is in base/safe_range.h.
  admit,  // c a flaws pivots: c = P a in `part`, or a P if `right`, with getrf's P if it is given
  swap_rows,  // a pivots: exchanges row i with row pivots[i] - 1, for i = 0, 1, ...

  // Column-major.
  potrf,     // a status: `part` of a becomes its Cholesky factor
  getrf,     // a status pivots: a becomes L and U
  getrs,     // b lu pivots: b = a^-1 b
  geqrf,     // a status tau: a becomes R and the reflectors
  orgqr,     // a status tau: a becomes the first columns of the Q of geqrf's reflectors in it
  eigh,      // a status w: from the lower part; with `vectors`, a becomes them
  svd_fast,  // a status s u vh: reduced, of an a that is not wide, and destroys it
  svd_safe,  // the same, slower and surer

  // The stages of linalg/eigh, for one column-major member. `work` is as in base/eigh_sizes.h. A
  // band of half-width w has 2 w rows, with element (i, j) in row i - j; spare rows take bulges.
  band_panel,  // a band t work: a is a square above a panel. The panel becomes the whole reflectors
               // of its QR, Q = I - a t a^H, while the square and R move to the band's columns
  chase,       // band v work: makes integers[0] columns tridiagonal and real. Column s of v, if
               // given, gets that sweep's reflectors end to end from row s + 1, with tau for each 1
  unchase,     // x v work: x = Q x, or with integers[2] Q^H x, for v of half-width integers[0]
  secular,     // table: solves a SecularTable, with alpha for rho
  secular_vectors,  // out table numbers: its eigenvectors, or those listed, from row integers[0] on
  undeflate,        // out table in: undoes the moves and integers[0] rotations; integers[1] inverts

  // Whole factorizations of small matrices in any strides, on GPUs only. They take any entries, and
  // do not change `a`. Only the SVD can be run where it asks for a workspace. A sixth operand is
  // one int32 for the whole batch, which is set if a status is not 0.
  small_cholesky,  // a status l: from the lower part
  small_solve,     // a status x b: an absent b is the identity
  small_qr,        // a status r q: q may be absent
  small_eigh,      // a status w v: from the lower part and value integers[0] on; v may be absent
  small_svd,       // a status s u vh: of an a that is not wide; u and vh may be absent

  // On GPUs only, and only where it asks for a workspace.
  block_jacobi,  // a status: rotates the columns of a square, column-major a until orthogonal
};

// block_jacobi takes columns up to the first norm, and leaves alone those below the second. Between
// the two, even float32 holds the fourth powers.
inline constexpr double most_jacobi_norm = 0x1p24;
constexpr double least_jacobi_norm(double epsilon) {
  return 4 * epsilon * epsilon * most_jacobi_norm;
}

// The statuses of a member with an entry that is not finite, where a routine looks for that.
inline constexpr std::int32_t a_not_finite = -1;
inline constexpr std::int32_t b_not_finite = -3;

// `below` and `above` leave out the diagonal.
enum class Part : std::uint8_t { full, lower, upper, below, above };

constexpr Part transposed(Part part) {
  constexpr std::array parts{Part::full, Part::upper, Part::lower, Part::above, Part::below};
  return parts[static_cast<size_t>(part)];
}

// Strides are in elements. An operand that is absent has no rows.
struct DenseOperand {
  void* data = nullptr;
  Index rows = 0;
  Index columns = 0;
  Index row_stride = 0;
  Index column_stride = 0;
  Index member_stride = 0;
  DType dtype = DType::float64;
  bool conjugated = false;

  template <class T>
  T* member(Index index) const {
    return static_cast<T*>(data) + (index * member_stride);
  }
};

// How BLAS is to take an operand.
struct BlasForm {
  enum Operation : std::uint8_t { plain, transpose, adjoint, impossible };
  Operation operation;
  Index leading;
};
BlasForm blas_form(const DenseOperand& operand);

struct DenseWorkspace {
  Index device_bytes = 0;
  Index host_bytes = 0;
};

struct DenseCall {
  Dense routine = Dense::gemm;
  std::array<double, 2> alpha{1, 0};  // real and imaginary parts
  std::array<double, 2> beta{0, 0};   // with 0, the result is not read
  Part part = Part::full;
  bool right = false;
  bool unit_diagonal = false;
  bool vectors = false;
  std::array<Index, 4> integers{};  // for routines that need more

  // The Worker that runs the call fills in the rest.
  std::array<DenseOperand, 8> operands{};
  Index members = 1;
  int threads = 1;
  void* workspace = nullptr;
  void* host_workspace = nullptr;
  DenseWorkspace workspace_size{};

  DType dtype() const { return operands[0].dtype; }
};

// An elementwise call, transposed if operand `lead` is denser along its rows than down its columns.
DenseCall with_dense_rows(DenseCall call, size_t lead);

// For errors: "potrf of 4096x4096 float64".
std::string describe(const DenseCall& call);

}  // namespace einfold

// The C name of DenseCall, which can cross a table since it holds only numbers and addresses.
struct einfold_dense_call : einfold::DenseCall {};  // NOLINT(readability-identifier-naming)
