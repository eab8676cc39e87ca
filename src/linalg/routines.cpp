#include "linalg/routines.h"

#include <algorithm>

#include "base/eigh_sizes.h"
#include "base/errors.h"
#include "device/gpu/card.h"
#include "linalg/no_solver.h"

namespace einfold::linalg {
namespace {

std::array<double, 2> parts_of(Scalar value) { return {value.real(), value.imag()}; }

double product_of(Index m, Index n, Index k) {
  return static_cast<double>(m) * static_cast<double>(n) * static_cast<double>(k);
}

BlasForm::Operation operation_of(const Matrix& matrix) {
  return blas_form(matrix.operand()).operation;
}
bool is_plain(const Matrix& matrix) { return operation_of(matrix) == BlasForm::plain; }
bool is_possible(const Matrix& matrix) { return operation_of(matrix) != BlasForm::impossible; }

void require(bool condition, std::string_view routine) {
  if (!condition)
    fail_internal("the operands of ", routine, " have shapes or layouts that it lacks");
}

void apply_triangle(Worker& worker, Dense routine, bool right, Triangle t, Matrix b) {
  if (b.empty()) return;
  if (!is_plain(b) || !is_possible(t.matrix)) {
    std::tie(right, t, b) = std::tuple(!right, t.t(), b.t());
  }
  const Index order = right ? b.columns() : b.rows();
  require(is_plain(b) && is_possible(t.matrix) && t.matrix.rows() == order, "trsm");
  const bool is_lower = t.part == Part::lower || t.part == Part::below;
  worker.run({.routine = routine,
              .part = is_lower ? Part::lower : Part::upper,
              .right = right,
              .unit_diagonal = t.part == Part::below || t.part == Part::above},
             {written(b), read(t.matrix)}, product_of(b.rows(), b.columns(), order));
}

}  // namespace

double elimination_flops(const Matrix& a) {
  const Index k = std::min(a.rows(), a.columns());
  return product_of(std::max(a.rows(), a.columns()), k, k) - (product_of(k, k, k) / 3);
}

void gemm(Worker& worker, Scalar alpha, const Matrix& a, const Matrix& b, Scalar beta,
          const Matrix& c) {
  if (c.empty() || (a.empty() && beta == 1.0)) return;
  if (a.empty()) return add(worker, 0, {}, beta, c);
  const auto launch = [&](const Matrix& left, const Matrix& right, const Matrix& result) {
    if (!is_plain(result) || !is_possible(left) || !is_possible(right)) return false;
    worker.run({Dense::gemm, parts_of(alpha), parts_of(beta)},
               {written(result), read(left), read(right)},
               2 * product_of(c.rows(), c.columns(), a.columns()));
    return true;
  };
  require(a.rows() == c.rows() && b.columns() == c.columns() && a.columns() == b.rows() &&
              (launch(a, b, c) || launch(b.t(), a.t(), c.t())),
          "gemm");
}

// Where the result is row-major, BLAS is given the transposed equation.
void herk(Worker& worker, double alpha, const Matrix& a, double beta, const Matrix& c, Part part) {
  if (c.empty() || (a.empty() && beta == 1)) return;
  if (a.empty()) return add(worker, 0, {}, beta, c, part);
  const auto launch = [&](const Matrix& factor, const Matrix& result, Part stored) {
    if (!is_plain(result) || !is_possible(factor) || operation_of(factor) == BlasForm::transpose) {
      return false;
    }
    worker.run({Dense::herk, {alpha, 0}, {beta, 0}, stored},
               {written(result), read(factor), read({})},
               product_of(c.rows(), c.rows(), a.columns()));
    return true;
  };
  require(a.rows() == c.rows() && c.rows() == c.columns() &&
              (launch(a, c, part) || launch(a.conj(), c.t(), transposed(part))),
          "herk");
}

void trsm(Worker& worker, const Triangle& t, const Matrix& b) {
  apply_triangle(worker, Dense::trsm, false, t, b);
}
void trsm(Worker& worker, const Matrix& b, const Triangle& t) {
  apply_triangle(worker, Dense::trsm, true, t, b);
}
void trmm(Worker& worker, const Triangle& t, const Matrix& b) {
  apply_triangle(worker, Dense::trmm, false, t, b);
}

void add(Worker& worker, Scalar alpha, const Matrix& a, Scalar beta, const Matrix& c, Part part) {
  if (c.conjugated) return add(worker, std::conj(alpha), a.conj(), std::conj(beta), c.conj(), part);
  require(a.empty() || (a.rows() == c.rows() && a.columns() == c.columns()), "add");
  worker.run({Dense::combine, parts_of(alpha), parts_of(beta), part}, {written(c), read(a)});
}

void fill(Worker& worker, const Matrix& c, Scalar value, Part part) {
  add(worker, value, {}, 0, c, part);
}

void scale(Worker& worker, const Matrix& c, Scalar factor) {
  if (factor != 1.0) add(worker, 0, {}, factor, c);
}

void scale_rows(Worker& worker, const Matrix& c, const Matrix& factors) {
  if (c.conjugated) return scale_rows(worker, c.conj(), factors.conj());
  require(c.empty() || factors.rows() == c.rows(), "scale_rows");
  worker.run({Dense::combine}, {written(c), read(c), read(factors.repeated(c.columns()))});
}

void set_identity(Worker& worker, const Matrix& c) {
  fill(worker, c, 0);
  fill(worker, c.diagonal(), 1);
}

void mirror_lower(Worker& worker, const Matrix& c) {
  add(worker, 1, c.h(), 0, c, Part::above);
  if (c.is_complex()) add(worker, 0.5, c.diagonal().conj(), 0.5, c.diagonal());
}

void measure(Worker& worker, const Matrix& a, const Matrix& sizes, Part part, double factor) {
  if (a.empty()) return;
  worker.run({.routine = Dense::measure, .alpha = {factor, 0}, .part = part},
             {written(sizes), read(a)});
}

void send_scalars(Worker& worker, std::span<const Scalar> values, const Matrix& to) {
  if (to.is_complex()) return worker.send(values.data(), DType::complex128, to);
  std::vector<double> reals(values.size());
  std::ranges::transform(values, reals.begin(), [](Scalar x) { return x.real(); });
  worker.send(reals.data(), DType::float64, to);
}

void swap_rows(Worker& worker, const Matrix& a, const Matrix& pivots) {
  if (!pivots.empty()) worker.run({Dense::swap_rows}, {written(a), read(pivots)});
}

void potrf(Worker& worker, const Matrix& a, const Matrix& status) {
  const bool flips = !a.is_column_major();
  worker.run({.routine = Dense::potrf, .part = flips ? Part::upper : Part::lower},
             {written(flips ? a.t() : a), written(status)}, elimination_flops(a) / 2);
}

void getrf(Worker& worker, const Matrix& a, const Matrix& pivots, const Matrix& status) {
  require(is_plain(a) || a.empty(), "getrf");
  worker.run({Dense::getrf}, {written(a), written(status), written(pivots)}, elimination_flops(a));
}

void getrs(Worker& worker, const Matrix& lu, const Matrix& pivots, const Matrix& b) {
  worker.run({Dense::getrs}, {written(b), read(lu), read(pivots)},
             2 * product_of(b.rows(), b.rows(), b.columns()));
}

void geqrf(Worker& worker, const Matrix& a, const Matrix& tau) {
  require(is_plain(a) || a.empty(), "geqrf");
  const Scope scope(worker);
  const Matrix status = worker.allocate(DType::int32, 1, 1, a.members());
  worker.run({Dense::geqrf}, {written(a), written(status), written(tau)}, 2 * elimination_flops(a));
}

// The flop counts of the iterative routines are the usual estimates.
void heevd(Worker& worker, const Matrix& a, const Matrix& w, bool vectors, const Matrix& status) {
  if (lacks_solver(worker)) return heevd_on_host(worker, a, w, vectors, status);
  worker.run({.routine = Dense::eigh, .vectors = vectors},
             {written(a), written(status), written(w)}, (vectors ? 7 : 2) * elimination_flops(a));
}

void gesvd(Worker& worker, Dense driver, const Matrix& a, const Matrix& s, const Matrix& u,
           const Matrix& vh, const Matrix& status) {
  worker.run({.routine = driver, .vectors = !u.empty()},
             {written(a), written(status), written(s), written(u), written(vh)},
             (u.empty() ? 4 : 14) * elimination_flops(a));
}

DenseCall unchase_call(Worker& worker, DType dtype, Index half_width) {
  const bool stays_single = real_type_of(dtype) == DType::float32 && half_width == full_band &&
                            gpu::has_slow_float64(worker.session().machine().rates);
  if (stays_single) worker.session().note("eigenvectors in single precision");
  return {.routine = Dense::unchase, .integers = {half_width, stays_single ? 1 : 0}};
}

// With S the part of v^H v above the diagonal and D = diag(tau), t^-1 = S + D^-1. As
// t = (I + D S)^-1 D it also holds where tau is 0.
void larft(Worker& worker, const Matrix& v, const Matrix& tau, const Matrix& t) {
  const Scope scope(worker);
  const Matrix top = v.row_range(0, v.columns());
  fill(worker, top, 0, Part::above);
  fill(worker, top.diagonal(), 1);
  const Matrix gram = worker.allocate(v.dtype, v.columns(), v.columns(), v.members());
  gemm(worker, 1, v.h(), v, 0, gram);
  scale_rows(worker, gram, tau);
  fill(worker, t, 0);
  add(worker, 1, tau, 0, t.diagonal());
  trsm(worker, {gram, Part::above}, t);
}

void larfb(Worker& worker, const Matrix& v, const Matrix& t, const Matrix& c) {
  const Scope scope(worker);
  const Matrix projected = worker.allocate(c.dtype, v.columns(), c.columns(), c.members());
  const Matrix weighted = worker.allocate(c.dtype, v.columns(), c.columns(), c.members());
  gemm(worker, 1, v.h(), c, 0, projected);
  gemm(worker, 1, t, projected, 0, weighted);
  gemm(worker, -1, v, weighted, 1, c);
}

}  // namespace einfold::linalg
