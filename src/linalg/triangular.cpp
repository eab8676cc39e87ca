// Linear systems that need no pivoting: triangular ones, and positive-definite ones by Cholesky.
#include <algorithm>

#include "linalg/drivers.h"
#include "linalg/substitution.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// Counted from 1, or 0 if there is none.
Index first_zero(std::span<const Scalar> diagonal) {
  const auto zero = std::ranges::find(diagonal, Scalar{});
  return zero == diagonal.end() ? 0 : 1 + (zero - diagonal.begin());
}

// The diagonals come to the host outside its budget, so only a part at a time.
std::vector<Index> zero_pivots(Worker& worker, const Matrix& t) {
  constexpr Index most_fetched = Index{1} << 18;
  const Index n = t.rows();
  const Index count = ceil_div(most_fetched, n);
  std::vector<Index> pivots;
  for (Index first = 0; first < t.members(); first += count) {
    const Scope scope(worker);
    const Matrix some = copy_of(worker, t.member_range(first, count).diagonal(), t.dtype);
    const auto diagonals = worker.fetch<Scalar>(some, DType::complex128);
    for (Index at = 0; at < std::ssize(diagonals); at += n)
      pivots.push_back(first_zero(std::span(diagonals).subspan(at, n)));
  }
  return pivots;
}

Index zero_pivot_at_home(Session& session, const Matrix& t) {
  const std::vector<Scalar> diagonal = diagonal_of(session, t);
  return session.dry() ? 0 : first_zero(diagonal);
}

bool has_unit_diagonal(Part part) { return part == Part::below || part == Part::above; }

void substitute_in_core(Worker& worker, const Matrix& a, Part part, const Matrix& b,
                        const Matrix& x, const Matrix& status) {
  worker.session().note("substitution");
  const bool is_usable = worker.holds(a) && a.dtype == x.dtype &&
                         blas_form(a.operand()).operation != BlasForm::impossible;
  const Matrix t = is_usable ? a : copy_of(worker, a, x.dtype);
  if (!has_unit_diagonal(part)) {
    const std::vector<Index> pivots = zero_pivots(worker, t);
    worker.session().host().send(pivots.data(), DType::int64, status);
    if (pivots.size() == 1 && pivots[0] != 0 && !worker.session().dry()) return;
  }
  const Matrix solution = room_for(worker, x);
  worker.copy(b, solution);
  trsm(worker, {t, part}, solution);
  worker.copy(solution, x);
}

void solve_positive_in_core(Worker& worker, const Input& a, const Input& b, const Matrix& x,
                            const Matrix& status) {
  worker.session().note("Cholesky");
  const Admission admission(worker, a);
  const Matrix solution = room_for(worker, x);
  const Triangle l{worker.allocate(x.dtype, x.rows(), x.rows(), x.members()), Part::lower};
  admission.load(l.matrix, Part::lower);
  potrf(worker, l.matrix, admission.info());
  admission.load_side(b, solution);
  trsm(worker, l, solution);
  trsm(worker, l.h(), solution);
  restore_solution(worker, solution, a, b);
  worker.copy(solution, x);
  admission.finish(status);
}

}  // namespace

void solve_triangular(Session& session, const Input& a, Part part, const Matrix& b, const Matrix& x,
                      const Matrix& status) {
  const auto in_core = [&](Worker& worker, const Chunk& chunk) {
    substitute_in_core(worker, chunk(a.matrix), part, chunk(b), chunk(x), chunk(status));
  };
  in_core_or_streamed(session, a, in_core, [&](const Chunk& one) {
    Team& team = session.team_of(a.matrix);
    session.note(team.is_alone() ? "streamed substitution" : "substitution over ranks");
    const Matrix t = one(a.matrix);
    if (const Index pivot = has_unit_diagonal(part) ? 0 : zero_pivot_at_home(session, t))
      return session.host().send(&pivot, DType::int64, one(status));
    const bool is_lower = part == Part::lower || part == Part::below;
    Substitution(team, x.dtype, is_lower ? t : t.h(), is_lower ? part : transposed(part))
        .solve(one(b), one(x), {.forward = is_lower, .backward = !is_lower});
  });
}

void solve_positive(Session& session, const Operands& operands, const Matrix& x,
                    const Matrix& status) {
  const auto in_core = [&](Worker& worker, const Input& a, const Input& b, const Chunk& chunk) {
    solve_positive_in_core(worker, a, b, chunk(x), chunk(status));
  };
  if (admit_in_chunks(session, operands, x, status, in_core)) return;
  const std::array<Input, 2> inputs = operands.screen();
  one_by_one(session, inputs[0], [&](const Chunk& one) {
    const Input a = inputs[0].of(one);
    const Input b = inputs[1].of(one);
    const Substitution l(session.team_of(a.matrix), x.dtype, x.rows());
    if (const Index pivot = l.factor(a))
      return session.host().send(&pivot, DType::int64, one(status));
    l.solve(b.matrix, one(x), {true, true, b.factor(), a.factor() / b.factor()});
  });
}

}  // namespace einfold::linalg
