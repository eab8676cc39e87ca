#include "linalg/admission.h"

#include <algorithm>
#include <bit>

#include "base/safe_range.h"
#include "linalg/no_solver.h"

namespace einfold::linalg {
namespace {

// A status that no caller sees.
constexpr std::int32_t needs_scaling = -5;

}  // namespace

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

Operands Operands::screened(const Input& a) {
  const Matrix none = a.matrix.block(0, 0, 0, 0);
  return {a.matrix, none, [=] { return std::array<Input, 2>{a, none}; }, true};
}

bool admit_in_chunks(Session& session, const Operands& operands, const Matrix& result,
                     const Matrix& status, const Admitted& body) {
  const Matrix& a = operands.a;
  const bool defers = !operands.is_screened && !a.is_same_view(result) &&
                      checks_while_loading(session, result.dtype, {a, operands.b});
  const auto on = [&](const std::array<Input, 2>& inputs) {
    return [&body, inputs](Worker& worker, const Chunk& chunk) {
      body(worker, inputs[0].of(chunk), inputs[1].of(chunk), chunk);
    };
  };
  const auto given = defers ? on({unscreened(a), unscreened(operands.b)}) : on({a, operands.b});
  if (a.is_sharded() || !session.fits([&] { given(session.worker(), {0, 1}); })) return false;
  const auto screened = [&] { in_chunks(session, a, on(operands.screen())); };
  const auto deferred = [&] {
    in_chunks(session, a, given);
    const std::span codes(status.data<std::int32_t>(), status.members());
    return std::ranges::count(codes, needs_scaling) == 0;
  };
  defers ? session.with_fallback(deferred, screened) : screened();
  return true;
}

Admission::Admission(Worker& worker, const Input& a)
    : worker_(worker),
      a_(a),
      marks_(worker.allocate(DType::int32, a.matrix.members(),
                             a.is_screened ? 1 : 1 + admission_marks)) {}

Matrix Admission::flaws() const {
  if (a_.is_screened) return {};
  return marks_.column_range(1).reshaped(admission_marks, 1, marks_.rows());
}

void Admission::load(const Matrix& target, Part part) const {
  if (a_.is_screened) return a_.load(worker_, target);
  worker_.run({.routine = Dense::admit, .part = part},
              {written(target), read(a_.matrix), written(flaws())});
}

void Admission::load_side(const Input& b, const Matrix& target, const Matrix& pivots) const {
  if (a_.is_screened && pivots.empty()) return b.load(worker_, target);
  worker_.run({.routine = Dense::admit, .integers = {1}},
              {written(target), read(b.matrix), written(flaws()), read(pivots)});
  b.apply_factors(worker_, target);
}

void Admission::finish(const Matrix& status) const {
  if (a_.is_screened) return worker_.finish(info(), status);
  std::vector<std::int32_t> codes = worker_.fetch<std::int32_t>(marks_, DType::int32);
  const auto is_extreme = [&](std::int32_t upper_half) {
    return safe_factor_for(std::bit_cast<double>(Index{upper_half} << 32), a_.matrix.dtype) != 1;
  };
  for (Index member = 0; member < marks_.rows(); ++member) {
    const std::int32_t* marks = &codes[marks_.rows() + (admission_marks * member)];
    if (is_extreme(marks[1]) || is_extreme(marks[2])) codes[member] = needs_scaling;
    if (marks[0] != 0) codes[member] = marks[0];
  }
  worker_.session().host().send(codes.data(), DType::int32, status);
}

}  // namespace einfold::linalg
