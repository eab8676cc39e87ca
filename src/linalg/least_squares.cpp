// Least squares and pseudoinverses, from the SVD, or by QR where the singular values show full
// rank. In single precision, rounding errors would grow with the rows, and hide singular values
// that the data has. So the work is in double, as NumPy's is.
#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "linalg/cutoff.h"
#include "linalg/drivers.h"
#include "linalg/no_solver.h"
#include "linalg/qr.h"
#include "linalg/residence.h"
#include "linalg/substitution.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// The normal equations square the condition number. Up to this one, that costs the singular values
// under two digits, and one step of refinement restores the solution's.
constexpr double most_normal_condition = 64;

// With fewer columns, the SVD's vectors cost less than the further steps of a QR.
constexpr Index least_columns_for_qr = 32;

bool keeps_noise(const Tolerance& tolerance, DType dtype) {
  return tolerance.of_largest <= epsilon_of(dtype) / 2;
}

// The SVD of the matrix times its scale factors.
struct ScaledSvd {
  ScaledSvd(const Residence& residence, Input a, DType dtype, const Tolerance& tolerance,
            const Matrix& status) {
    a.keeps_noise = keeps_noise(tolerance, dtype);
    a.stays_scaled = true;
    const Index members = a.matrix.members();
    const Index k = std::min(a.matrix.rows(), a.matrix.columns());
    u = residence.allocate(dtype, a.matrix.rows(), k, members);
    vh = residence.allocate(dtype, k, a.matrix.columns(), members);
    const Matrix s = residence.near().allocate(real_type_of(dtype), k, 1, members);
    if (residence.only != nullptr) {
      svd_in_core(*residence.only, a, {dtype, u, s, vh, status});
    } else {
      svd(residence.session(), a, {dtype, u, s, vh, status});
    }
    values = residence.near().fetch<double>(s, DType::float64);
  }

  Cutoff cut(const Residence& residence, const Tolerance& tolerance) const {
    const Matrix square = u.rows() < vh.columns() ? u.t() : vh;
    Cutoff cutoff(values, vh.rows(), vh.members(), tolerance,
                  noise_squares(residence.near(), square, values, tolerance));
    if (tolerance.arithmetic == DType::float32) {
      residence.session().note("single precision");
      if (!residence.session().dry() && std::ranges::count(cutoff.kept, 0) > 0) {
        warn(
            "the budgets hold only single precision, which may have dropped singular values that "
            "the matrix has. Use a budget twice as large.");
      }
    }
    return cutoff;
  }

  Matrix u, vh;
  std::vector<double> values;
};

// Multiplies each member of `home` by over.factor() / under.factor().
void rescale(Session& session, const Matrix& home, const Input& over, const Input& under) {
  for (Index member = 0; member < (session.dry() ? 1 : home.members()); ++member) {
    if (over.factor(member) == under.factor(member) && !session.dry()) continue;
    for (const double step : split_ratio(over.factor(member), under.factor(member))) {
      scale_home(session, home.member_range(member), step);
    }
  }
}

void at_best_site(Session& session, const Input& a,
                  const std::function<void(const Residence&, const Chunk&)>& body) {
  in_core_or_streamed(
      session, a,
      [&](Worker& worker, const Chunk& chunk) { body({session.alone(), &worker}, chunk); },
      [&](const Chunk& one) { body({session.team_of(a.matrix), nullptr}, one); });
}

// The fit of some members. All that it holds is multiplied by the scale factors.
class Fit {
 public:
  Fit(const Residence& residence, const Input& a, const Input& b, const Tolerance& tolerance,
      const LstsqResults& results)
      : residence_(residence),
        session_(residence.session()),
        a_(a),
        b_(b),
        tolerance_(tolerance),
        results_(results),
        dtype_(tolerance.work_type(results.x.dtype)),
        m_(a.matrix.rows()),
        n_(a.matrix.columns()),
        squares_(b.matrix.columns() * b.matrix.members()) {
    a_.stays_scaled = true;
  }

  void run() {
    const auto by_svd_of_a = [&] { by_svd(a_, right_side()); };
    const auto by_factors = [&] {
      if (is_tall()) return static_cast<void>(by_qr());
      residence_.team.with_fallback([&] { return by_qr(); }, by_svd_of_a);
    };
    if (!suits_qr()) return by_svd_of_a();
    if (residence_.only == nullptr || !suits_cholesky_qr(a_.matrix) ||
        (lacks_solver(*residence_.only) && n_ > most_order_for_host)) {
      return by_factors();
    }
    residence_.team.with_fallback([&] { return by_normal_equations(*residence_.only); },
                                  by_factors);
  }

 private:
  // The SVD of a tall matrix would begin with this QR too.
  bool is_tall() const { return m_ >= 2 * n_; }

  // In a GPU's memory, singular values alone take as long as a whole SVD.
  bool suits_qr() const {
    const bool are_values_cheap = residence_.only == nullptr || residence_.only->is_cpu();
    return a_.matrix.members() == 1 && !b_.matrix.empty() && !std::isnan(a_.factor()) &&
           !keeps_noise(tolerance_, dtype_) && tolerance_.arithmetic == DType::float64 &&
           n_ >= least_columns_for_qr && (is_tall() || (m_ >= n_ && are_values_cheap));
  }

  // Whether no singular value between these two could count as zero. A dry run says so.
  bool clears_cutoff(double least, double largest, double most_condition = HUGE_VAL) const {
    const double ratio =
        std::max({tolerance_.of_largest, tolerance_.of_columns, 1 / most_condition});
    return session_.dry() || least > ratio * largest;
  }

  // A triangle's diagonal lies within the range of its singular values.
  bool may_clear_cutoff(const Matrix& r, double most_condition = HUGE_VAL) const {
    const auto [least, most] =
        std::ranges::minmax(diagonal_of(session_, r), {}, [](Scalar x) { return std::abs(x); });
    return clears_cutoff(std::abs(least), std::abs(most), most_condition);
  }

  Matrix allocate(Index rows, Index columns) const {
    return residence_.allocate(dtype_, rows, columns, a_.matrix.members());
  }

  Matrix right_side() const {
    const Matrix copy = allocate(m_, b_.matrix.columns());
    residence_.near().copy(b_.matrix, copy);
    rescale(session_, copy, b_, copy);
    return copy;
  }

  // R^H R = A^H A, whose eigenvalues are the squares of the singular values.
  bool by_normal_equations(Worker& worker) {
    const Matrix a = a_.loaded(worker, dtype_);
    const Matrix gram = allocate(n_, n_);
    const Triangle r{allocate(n_, n_), Part::upper};
    const Matrix w = worker.allocate(real_type_of(dtype_), n_);
    const Matrix info = worker.allocate(DType::int32, 1);
    const auto has_passed = [&] { return worker.fetch<Index>(info, DType::int64).front() == 0; };
    form_gram(worker, a, gram);
    mirror_lower(worker, gram.h());
    worker.copy(gram, r.matrix);
    potrf(worker, r.matrix.t(), info);
    if (!has_passed() || !may_clear_cutoff(r.matrix, most_normal_condition)) return false;
    heevd(worker, gram, w, false, info);
    std::vector<double> values = worker.fetch<double>(w, DType::float64);
    std::ranges::reverse(values);
    for (double& value : values) value = std::sqrt(value);
    if (!has_passed() || !clears_cutoff(values.back(), values.front(), most_normal_condition))
      return false;

    session_.note("refined normal equations");
    const Matrix left = right_side();
    const Matrix x = allocate(n_, left.columns());
    const Matrix step = allocate(n_, left.columns());
    for (int pass = 0; pass < 2; ++pass) {
      gemm(worker, 1, a.h(), left, 0, step);
      trsm(worker, r.h(), step);
      trsm(worker, r, step);
      gemm(worker, -1, a, step, 1, left);
      add(worker, 1, step, pass, x);
    }
    add_residuals(left);
    conclude_full_rank(x, values);
    return true;
  }

  // x = R^-1 Q^H b. A tall matrix that lacks full rank goes on by the SVD of R.
  bool by_qr() {
    const Matrix q = allocate(m_, n_);
    const Matrix r = allocate(n_, n_);
    residence_.factor_qr(a_, q, r);
    const std::vector<double> values = values_of_full_rank(r);
    if (values.empty() && !is_tall()) return false;
    const Matrix left = right_side();
    const Matrix x = allocate(n_, left.columns());
    residence_.product(1, q.h(), left, 0, x);
    residence_.product(-1, q, x, 1, left);
    add_residuals(left);
    const auto substitute = [&] {
      if (values.empty()) return false;
      session_.note("least squares by QR");
      residence_.only != nullptr
          ? trsm(*residence_.only, {r, Part::upper}, x)
          : solve_triangular(session_, r, Part::upper, x, x, results_.status);
      conclude_full_rank(x, values);
      return true;
    };
    if (!is_tall()) return substitute();
    residence_.team.with_fallback(substitute, [&] { by_svd(r, x); });
    return true;
  }

  // The singular values, or none if one might count as zero.
  std::vector<double> values_of_full_rank(const Matrix& r) const {
    if (!may_clear_cutoff(r)) return {};
    const Scope scope(session_);
    const Matrix s = residence_.near().allocate(real_type_of(dtype_), n_);
    const Matrix none = r.block(0, 0, 0, 0);
    const SvdResults found{dtype_, none, s, none, results_.status};
    residence_.only != nullptr ? svd_in_core(*residence_.only, r, found) : svd(session_, r, found);
    std::vector<double> values = residence_.near().fetch<double>(s, DType::float64);
    if (!clears_cutoff(values.back(), values.front())) values.clear();
    return values;
  }

  // x = V S^+ U^H left, and the residual is left - U U^H left.
  void by_svd(const Input& a, const Matrix& left) {
    ScaledSvd svd(residence_, a, dtype_, tolerance_, results_.status);
    const Cutoff cutoff = svd.cut(residence_, tolerance_);
    const Matrix projected = allocate(svd.u.columns(), left.columns());
    residence_.product(1, svd.u.h(), left, 0, projected);
    weigh_rows(residence_.near(), projected, cutoff.kept);
    residence_.product(-1, svd.u, projected, 1, left);
    weigh_rows(residence_.near(), projected, cutoff.reciprocals);
    rescale(session_, projected, a_, b_);
    residence_.product(1, svd.vh.h(), projected, 0, results_.x);
    add_residuals(left);
    conclude(std::move(svd.values), cutoff.ranks);
  }

  void add_residuals(const Matrix& left) {
    for (const Matrix& patch : patches_of(left)) {
      const Matrix apart = patch.reshaped(patch.rows(), 1, patch.columns() * left.members());
      for (Index j = patch.column(); const Sizes& sizes : sizes_of(session_, apart, dtype_)) {
        const double factor = b_.factor(j / left.columns());
        squares_[j++] += sizes.squares / factor / factor;
      }
    }
  }

  void conclude_full_rank(const Matrix& x, std::vector<double> values) {
    rescale(session_, x, a_, b_);
    residence_.near().copy(x, results_.x);
    conclude(std::move(values), {n_});
  }

  void conclude(std::vector<double> values, const std::vector<Index>& ranks) {
    residence_.team.sum(squares_);
    for (Index i = 0; i < std::ssize(values); ++i) values[i] /= a_.factor(i / std::min(m_, n_));
    residence_.near().send(squares_.data(), DType::float64, results_.residuals);
    residence_.near().send(ranks.data(), DType::int64, results_.rank);
    residence_.near().send(values.data(), DType::float64, results_.s);
  }

  const Residence& residence_;
  Session& session_;
  Input a_, b_;
  Tolerance tolerance_;
  LstsqResults results_;
  DType dtype_;
  Index m_, n_;
  std::vector<double> squares_;  // of this rank's part of each residual
};

}  // namespace

void lstsq(Session& session, const Input& a, const Input& b, const Tolerance& tolerance,
           const LstsqResults& results) {
  at_best_site(session, a, [&](const Residence& residence, const Chunk& chunk) {
    const auto& [x, residuals, rank, s, status] = results;
    Fit(residence, a.of(chunk), b.of(chunk), tolerance,
        {chunk(x), chunk(residuals), chunk(rank), chunk(s), chunk(status)})
        .run();
  });
}

// x = V S^+ U^H
void pinv(Session& session, const Input& a, const Tolerance& tolerance, const Matrix& x,
          const Matrix& status) {
  at_best_site(session, a, [&](const Residence& residence, const Chunk& chunk) {
    const ScaledSvd svd(residence, a.of(chunk), tolerance.work_type(x.dtype), tolerance,
                        chunk(status));
    const Cutoff cutoff = svd.cut(residence, tolerance);
    weigh_rows(residence.near(), svd.vh, cutoff.reciprocals);
    rescale(session, svd.vh, a.of(chunk), svd.vh);
    residence.product(1, svd.vh.h(), svd.u.h(), 0, chunk(x));
  });
}

}  // namespace einfold::linalg
