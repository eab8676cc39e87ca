#include "linalg/call/drive.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/errors.h"
#include "linalg/call/refusal.h"
#include "linalg/drivers.h"
#include "linalg/small.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// Statuses and scale factors lie outside the budgets, so a driver gets at most this many members.
constexpr Index most_members = Index{1} << 18;

// A batch axis. `strides` has an entry for each tensor, then the stride in the batch's C order.
struct BatchAxis {
  Index extent;
  std::vector<Index> strides;
};

// Fuses adjacent axes that are contiguous in every tensor, and sorts the longest axis first.
std::vector<BatchAxis> batch_axes(const Shape& batch, const std::vector<const Role*>& roles) {
  std::vector<BatchAxis> axes{{1, std::vector<Index>(roles.size() + 1)}};
  Index position = 1;
  for (int back = 1; back <= count_of(batch); ++back) {
    BatchAxis axis{batch.end()[-back], {}};
    if (axis.extent == 1) continue;
    for (const Role* role : roles) {
      const int at = count_of(role->tensor.shape) - role->core_ndim - back;
      axis.strides.push_back(at < 0 || role->tensor.shape[at] == 1 ? 0 : role->tensor.strides[at]);
    }
    axis.strides.push_back(position);
    position *= axis.extent;
    BatchAxis& inner = axes.back();
    const auto follows = [&](Index outer, Index stride) { return outer == stride * inner.extent; };
    if (std::ranges::equal(axis.strides, inner.strides, follows)) {
      inner.extent *= axis.extent;
    } else {
      axes.push_back(std::move(axis));
    }
  }
  std::ranges::stable_sort(axes, std::greater{}, &BatchAxis::extent);
  return axes;
}

Matrix first_member(const Role& role, const Storage& storage) {
  const Tensor& tensor = role.tensor;
  Matrix matrix(storage, tensor.dtype, 1, 1);
  matrix.storage.device = location_of(tensor);
  std::copy_n(tensor.shape.end() - role.core_ndim, role.core_ndim, matrix.box.extents.begin());
  std::copy_n(tensor.strides.end() - role.core_ndim, role.core_ndim, matrix.strides.begin());
  return tensor.conjugated ? matrix.conj() : matrix;
}

// Members that lie at equal steps in every tensor, and so can go to a driver together.
class MemberRun {
 public:
  MemberRun(Session& session, const Task& task, std::vector<Matrix> tensors, Index first,
            Index step)
      : session_(session),
        task_(task),
        dtype_(task.dtype),
        tensors_(std::move(tensors)),
        first_(first),
        step_(step),
        codes_(tensors_.front().members()) {}

  void run() {
    session_.heed(*task_.limits);
    try {
      task_.is_tiny_single() && !task_.finds_rank() ? factor_in_double() : factor();
      session_.wait();
    } catch (...) {
      session_.abandon();  // work under way may write to codes_
      throw;
    }
    for (const std::string& refusal : task_.limits->notes()) session_.note(refusal);
    conclude();
  }

 private:
  Operation operation() const { return task_.problem.operation; }
  const Matrix& result(size_t i) const { return tensors_[task_.operands.size() + i]; }

  [[noreturn]] void fail(Index member, Index status, size_t operand = 0) const {
    fail_member(task_, first_ + (member * step_), status, operand);
  }

  // An operand's Hermitian matrix, or its transpose, with the triangle that is read as the lower.
  Matrix as_lower(size_t operand) const {
    return task_.problem.upper ? tensors_[operand].h() : tensors_[operand];
  }

  Matrix second_operand() const {
    if (task_.is_generalized()) return as_lower(1);
    return task_.has_right_side() ? tensors_[1] : tensors_[0].block(0, 0, 0, 0);
  }

  // Scans the operands for non-finite entries and scale factors. Later calls reuse the result.
  using Scaling = double (*)(double largest, DType dtype);
  std::array<Input, 2> screen(const Matrix& a, Part part, Scaling scaling) {
    const Matrix b = second_operand();
    if (!factors_.empty()) return {Input(a, factors_), Input(b, b_factors_)};
    std::vector<double> of_a = factors_of(0, a, part, scaling);
    std::vector<double> of_b;
    if (task_.is_generalized()) of_b = factors_of(1, b, Part::lower, safe_factor_for);
    if (task_.has_right_side()) of_b = factors_of(1, b, Part::full, scaling);
    for (size_t member = 0; member < of_b.size(); ++member) {
      if (std::isnan(of_b[member])) of_a[member] = of_b[member];
    }
    factors_ = std::move(of_a);
    b_factors_ = std::move(of_b);
    return screen(a, part, scaling);
  }

  std::vector<double> factors_of(size_t operand, const Matrix& matrix, Part part, Scaling scaling) {
    std::vector<double> factors;
    for (const Sizes& sizes : sizes_of(session_, matrix, dtype_, part)) {
      const double factor = scaling(sizes.largest, dtype_);
      if (std::isnan(factor) && !task_.problem.with_status)
        fail(std::ssize(factors), EINFOLD_NOT_FINITE, operand);
      factors.push_back(factor);
    }
    return factors;
  }

  // For the drivers that may check their operands as they load them.
  Operands for_elimination(const Matrix& a, Part part) {
    return {a, second_operand(), [this, a, part] { return screen(a, part, safe_factor_for); }};
  }

  Index first_value() const { return task_.problem.subset ? task_.problem.subset->first : 0; }

  // The function of an svd is 1 for the values whose vectors are needed: see factorize.h.
  SvdRange svd_range() {
    if (!task_.problem.function) return {first_value()};
    return {0, [this](std::span<const double> s) -> Index {
              return std::ranges::count(call_function(0, s), Scalar{1});
            }};
  }

  void factor_eigh(const Matrix& v, const Matrix& status) {
    const auto [a, b] = screen(as_lower(0), Part::lower, factor_for);
    const Index first = first_value();
    if (task_.is_generalized())
      return generalized_eigh(session_, a, b, first, result(0), v, status);
    eigh(session_, a, first, result(0), v, status);
  }

  // Substitution has nothing to scale for.
  void substitute(const Matrix& status) {
    const Problem& problem = task_.problem;
    Triangle t{tensors_[0], problem.unit_diagonal ? Part::below : Part::lower};
    if (problem.upper) t.part = transposed(t.part);
    if (problem.transpose != Transpose::none)
      t = problem.transpose == Transpose::adjoint ? t.h() : t.t();
    const auto [a, b] = screen(t.matrix, t.part, [](double largest, DType) {
      return std::isinf(largest) ? std::nan("") : 1.0;
    });
    solve_triangular(session_, a, t.part, b.matrix, result(0), status);
  }

  // The caller's function, of the eigenvalues as the result will have them.
  std::vector<Scalar> call_function(Index member, std::span<const double> given) {
    std::vector w(given.begin(), given.end());
    if (real_type_of(task_.dtype) == DType::float32) {
      for (double& value : w) value = static_cast<float>(value);
    }
    std::vector<Scalar> values(w.size());
    task_.problem.function(w, values);
    const auto is_finite = [](Scalar x) {
      return std::isfinite(x.real()) && std::isfinite(x.imag());
    };
    if (!std::ranges::all_of(values, is_finite)) {
      if (!task_.problem.with_status) fail(member, EINFOLD_FUNCTION_NOT_FINITE);
      undefined_.push_back(member);
      return std::vector<Scalar>(w.size());
    }
    if (kind_of(dtype_) == Kind::real &&
        std::ranges::any_of(values, [](Scalar x) { return x.imag() != 0; })) {
      fail_type("the function has complex values, but the result is ", name_of(task_.dtype),
                ". Give a complex b, or a complex --dtype.");
    }
    return values;
  }

  // The task as a SmallProblem, if its operation has a kernel for small matrices.
  std::optional<SmallProblem> as_small() const {
    const Problem& problem = task_.problem;
    const Matrix& a = tensors_.front();
    const auto of = [&](Dense routine, const auto&... operands) {
      return SmallProblem{routine, dtype_, operands...};
    };
    if (problem.subset && operation() > Operation::eigvalsh) return std::nullopt;
    switch (operation()) {
      case Operation::eigh:
      case Operation::eigvalsh:
        if (task_.is_generalized()) return std::nullopt;
        return of(Dense::small_eigh, as_lower(0), result(0),
                  operation() == Operation::eigh ? result(1) : Matrix{}, Matrix{}, first_value());
      case Operation::svd: return of(Dense::small_svd, a, result(1), result(0), result(2));
      case Operation::svdvals: return of(Dense::small_svd, a, result(0));
      case Operation::qr: return of(Dense::small_qr, a, result(1), result(0));
      case Operation::qr_r: return of(Dense::small_qr, a, result(0));
      case Operation::cholesky:
        return problem.upper ? of(Dense::small_cholesky, a.t(), result(0).t())
                             : of(Dense::small_cholesky, a, result(0));
      case Operation::solve: return of(Dense::small_solve, a, result(0), tensors_[1]);
      case Operation::inv: return of(Dense::small_solve, a, result(0));
      default: return std::nullopt;
    }
  }

  // NaN cannot make QR hang. So a small QR starts before the screening, and is redone if the
  // screening finds a member that is not finite or needs scaling.
  void factor_qr(const Matrix& q, const Matrix& r) {
    constexpr Index most_elements = Index{1} << 18;
    const Matrix& a = tensors_.front();
    const auto screened = [&] { return screen(a, Part::full, factor_for)[0]; };
    const auto after_screening = [&] { qr(session_, screened(), q, r); };
    if (a.elements() > most_elements || !checks_while_loading(session_, dtype_, {a})) {
      return after_screening();
    }
    const auto unscreened = [&] {
      qr(session_, a, q, r);
      return std::ranges::count(screened().factors, 1) == a.members();
    };
    session_.with_fallback(unscreened, after_screening);
  }

  void factor() {
    const Problem& problem = task_.problem;
    const Matrix& a = tensors_.front();
    Matrix status = host_matrix(codes_.data(), DType::int32, 1, 1, a.members());
    if (const auto small = as_small(); small && factor_small(session_, *small, status)) return;
    Matrix none = result(0).block(0, 0, 0, 0);
    none.dtype = dtype_;
    const auto whole = [&] { return screen(a, Part::full, factor_for)[0]; };
    switch (operation()) {
      case Operation::eigh:
      case Operation::eigvalsh:
        if (a.empty()) return;
        return factor_eigh(operation() == Operation::eigh ? result(1) : none, status);
      case Operation::eigh_apply: {
        if (a.empty()) return;
        const auto [screened, b] = screen(as_lower(0), Part::lower, factor_for);
        return eigh_apply(session_, screened, b, std::bind_front(&MemberRun::call_function, this),
                          result(0), result(1), status);
      }
      case Operation::svd:
        return svd(session_, whole(), {dtype_, result(0), result(1), result(2), status},
                   svd_range());
      case Operation::svdvals:
        return svd(session_, whole(), {dtype_, none, result(0), none, status}, svd_range());
      case Operation::qr: return factor_qr(result(0), result(1));
      case Operation::qr_r: return factor_qr(none, result(0));
      case Operation::cholesky:
        if (a.empty()) return;
        // A = U^H U is conj(A) = U^T conj(U), so the transposes make the same problem.
        return cholesky(session_, for_elimination(problem.upper ? a.t() : a, Part::lower),
                        problem.upper ? result(0).t() : result(0), status);
      case Operation::solve:
      case Operation::inv:
        if (result(0).empty()) return;
        return solve(session_, for_elimination(a, Part::full), result(0), status);
      case Operation::solve_positive:
        if (result(0).empty()) return;
        return solve_positive(session_, for_elimination(as_lower(0), Part::lower), result(0),
                              status);
      case Operation::solve_triangular:
        if (result(0).empty()) return;
        return substitute(status);
      case Operation::det:
      case Operation::slogdet:
        return determinant(session_, screen(a, Part::full, safe_factor_for)[0], result(0),
                           operation() == Operation::slogdet ? result(1) : none);
      case Operation::lstsq: {
        const auto [screened, b] = screen(a, Part::full, factor_for);
        return lstsq(session_, screened, b, tolerance_of(task_),
                     {result(0), result(1), result(2), result(3), status});
      }
      case Operation::pinv: return pinv(session_, whole(), tolerance_of(task_), result(0), status);
    }
  }

  // The drivers convert operands as they load them, so only the results need wider copies.
  void factor_in_double() {
    dtype_ = double_type_of(dtype_);
    const std::vector<Matrix> homes = tensors_;
    Worker& worker = session_.worker();
    for (Matrix& each : std::span(tensors_).subspan(task_.operands.size())) {
      if (each.dtype == DType::int32) continue;
      const DType wide = double_type_of(each.dtype);
      const Index area = each.rows() * each.columns();
      const bool stays = worker.holds(each) && each.bytes() <= worker.available() / 16;
      each = (stays ? worker.allocate(wide, area, each.members())
                    : session_.allocate_home(wide, area, each.members()))
                 .reshaped(each.rows(), each.columns(), each.members());
    }
    factor();
    for (size_t i = task_.operands.size(); i < homes.size(); ++i)
      worker.copy(tensors_[i], homes[i]);
    tensors_ = homes;
  }

  void conclude() {
    const bool with_status = task_.problem.with_status;
    const bool all_passed = std::reduce(codes_.begin(), codes_.end(), 0, std::bit_or{}) == 0;
    if (all_passed && !with_status) return;
    const std::array flaws{a_not_finite, b_not_finite};
    for (size_t i = 0; i < flaws.size() && !with_status; ++i) {
      const auto found = std::ranges::find(codes_, flaws[i]);
      if (found != codes_.end()) fail(found - codes_.begin(), EINFOLD_NOT_FINITE, i);
    }
    for (Index member = 0; member < std::ssize(codes_); ++member) {
      std::int32_t& code = codes_[member];
      const bool is_flawed = code == a_not_finite || code == b_not_finite ||
                             (!factors_.empty() && std::isnan(factors_[member]));
      if (code != 0 && !task_.has_pivots()) code = EINFOLD_NOT_CONVERGED;
      if (is_flawed) code = EINFOLD_NOT_FINITE;
      if (std::ranges::binary_search(undefined_, member)) code = EINFOLD_FUNCTION_NOT_FINITE;
      if (code != 0 && !with_status) fail(member, code);
      if (code != 0 || (with_status && session_.dry() && member == 0)) void_results(member);
    }
    if (with_status) session_.host().send(codes_.data(), DType::int32, tensors_.back());
  }

  void void_results(Index member) {
    for (size_t i = 0; i + 1 < task_.results.size(); ++i) {
      const Matrix one = result(i).member_range(member);
      if (const std::int32_t zero = 0; one.dtype == DType::int32) {
        session_.host().send(&zero, DType::int32, one);
      } else {
        fill_home(session_, one, std::nan(""));
      }
    }
  }

  Session& session_;
  const Task& task_;
  DType dtype_;  // of the arithmetic
  std::vector<Matrix> tensors_;
  Index first_;  // in the batch's C order
  Index step_;
  std::vector<std::int32_t> codes_;
  std::vector<double> factors_, b_factors_;
  std::vector<Index> undefined_;  // the members at which the function was not finite, ascending
};

}  // namespace

void drive(Session& session, const Task& task, std::span<const Storage> storages) {
  if (task.members() == 0) return;
  std::vector<const Role*> roles;
  for (const Role& role : task.operands) roles.push_back(&role);
  for (const Role& role : task.results) roles.push_back(&role);
  std::vector<Matrix> origins;
  for (size_t i = 0; i < roles.size(); ++i) {
    const void* data = roles[i]->tensor.data;
    const bool replaces_a = i == 1 && data != nullptr && data == roles[0]->tensor.data;
    const Storage stand_in = is_striped(roles[i]->tensor)
                                 ? roles[i]->tensor.backing->file
                                 : placeholder(replaces_a ? 1 : static_cast<Index>(i) + 1);
    origins.push_back(first_member(*roles[i], storages.empty() ? stand_in : storages[i]));
  }
  const std::vector<BatchAxis> axes = batch_axes(task.batch, roles);
  const BatchAxis& inner = axes.front();
  for (Index outer = 0; outer < task.members() / inner.extent; ++outer) {
    for (Index first = 0; first < inner.extent; first += most_members) {
      std::vector<Index> offsets(inner.strides.size());
      Index rest = outer;
      for (const BatchAxis& axis : axes) {
        const Index at =
            &axis == &inner ? first : std::exchange(rest, rest / axis.extent) % axis.extent;
        for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += at * axis.strides[i];
      }
      std::vector<Matrix> tensors = origins;
      for (size_t i = 0; i < tensors.size(); ++i) {
        Matrix& tensor = tensors[i];
        tensor.storage = tensor.storage.advanced(offsets[i] * size_of(tensor.dtype));
        tensor = tensor.batched(std::min(most_members, inner.extent - first), inner.strides[i]);
      }
      const Scope scope(session);
      MemberRun(session, task, std::move(tensors), offsets.back(), inner.strides.back()).run();
    }
  }
}

void drive_member(Session& session, const Task& task, std::vector<Matrix> tensors, Index position) {
  const Scope scope(session);
  MemberRun(session, task, std::move(tensors), position, 1).run();
}

}  // namespace einfold::linalg
