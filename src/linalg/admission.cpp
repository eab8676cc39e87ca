#include "linalg/admission.h"

#include <algorithm>

#include "linalg/no_solver.h"

namespace einfold::linalg {

bool checks_while_loading(Session& session, DType dtype, std::initializer_list<Matrix> operands) {
  // Above this order, screening costs under 1% of the work, and refuses bad input before it.
  constexpr Index most_order = 4096;
  const Worker& worker = session.worker();
  return has_gpu_solver(worker) && session.worker_count() == 1 &&
         std::ranges::all_of(operands, [&](const Matrix& each) {
           return each.empty() ||
                  (worker.holds(each) && each.dtype == dtype && each.rows() <= most_order);
         });
}

Admission::Admission(Worker& worker, const Input& a)
    : worker_(worker),
      a_(a),
      marks_(worker.allocate(DType::int32, a.matrix.members(), a.is_screened ? 1 : 2)) {}

Matrix Admission::flaws() const {
  return a_.is_screened ? Matrix{} : marks_.column_range(1).reshaped(1, 1, marks_.rows());
}

void Admission::load(const Matrix& target, Part part) const {
  if (a_.is_screened) return a_.load(worker_, target);
  worker_.run({.routine = Dense::admit, .part = part},
              {written(target), read(a_.matrix), written(flaws())});
}

void Admission::load_permuted(const Matrix& b, const Matrix& pivots, const Matrix& target) const {
  worker_.run({.routine = Dense::admit, .integers = {1}},
              {written(target), read(b), written(flaws()), read(pivots)});
}

void Admission::finish(const Matrix& status) const {
  if (a_.is_screened) return worker_.finish(info(), status);
  std::vector<std::int32_t> codes = worker_.fetch<std::int32_t>(marks_, DType::int32);
  const auto flaws = std::span(codes).subspan(marks_.rows());
  std::ranges::transform(flaws, codes, codes.begin(), [](std::int32_t flaw, std::int32_t code) {
    return flaw != 0 ? flaw : code;
  });
  worker_.session().host().send(codes.data(), DType::int32, status);
}

}  // namespace einfold::linalg
