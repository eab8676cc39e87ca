#include "linalg/small.h"

#include <algorithm>

#include "linalg/no_solver.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// No GPU's on-chip memory holds a longer side. The limit keeps a member's sizes within 32 bits.
constexpr Index longest_small_side = 1 << 14;

// The SVD that takes over from the small kernel needs cuSOLVER's workspace, and a few copies.
constexpr Index room_for_block_jacobi = 16 * MiB;

struct SmallMethod {
  std::string_view name;
  double flops;  // as a multiple of an elimination's

  // The largest orders at which this kernel is the fastest route on an H100: alone, and in a batch.
  Index order_for_one, order_for_many;
};

SmallMethod method_of(const SmallProblem& problem) {
  const bool has_second = !problem.second.empty();
  const auto sides = static_cast<double>(problem.first.columns());
  const Index for_jacobi = kind_of(problem.dtype) == Kind::complex ? 48 : 64;
  switch (problem.routine) {
    case Dense::small_cholesky: return {"Cholesky", 0.5, 44, 64};
    case Dense::small_solve:
      return {"LU", 1 + (3 * sides / static_cast<double>(problem.a.rows())), 80, 112};
    case Dense::small_qr: return {"Householder QR", has_second ? 4.0 : 2.0, 128, 256};
    case Dense::small_eigh: return {"Jacobi", has_second ? 7.0 : 2.0, for_jacobi, for_jacobi};
    default: return {"Jacobi SVD", has_second ? 14.0 : 4.0, 64, 256};
  }
}

// A wide matrix's SVD is that of its transpose.
SmallProblem upright(SmallProblem problem) {
  if (problem.routine == Dense::small_svd && problem.a.rows() < problem.a.columns()) {
    std::tie(problem.a, problem.second, problem.third) =
        std::tuple(problem.a.t(), problem.third.t(), problem.second.t());
  }
  if (problem.second.empty()) problem.second = problem.third = {};
  return problem;
}

// `home` itself if the worker can use it there, and otherwise new memory in the same layout.
Matrix place_for(Worker& worker, const Matrix& home, DType dtype) {
  if (home.empty() || (worker.holds(home) && home.dtype == dtype)) return home;
  if (home.is_row_major()) return place_for(worker, home.t(), dtype).t();
  return worker.allocate(dtype, home.rows(), home.columns(), home.members());
}

// Copying many statuses back takes as long as factoring tiny matrices. So a single flag is copied,
// and the statuses follow only if a member has failed.
void run_and_report(Worker& worker, const SmallProblem& problem, const Matrix& status) {
  constexpr Index most_statuses = 16384;
  const Matrix info = worker.allocate(DType::int32, 1, 1, status.members());
  if (status.members() <= most_statuses || worker.session().worker_count() > 1) {
    run_small(worker, problem, info);
    return worker.finish(info, status);
  }
  const Matrix failed_flag = worker.allocate(DType::int32, 1);
  const std::int32_t zero = 0;
  worker.send(&zero, DType::int32, failed_flag);
  run_small(worker, problem, info, failed_flag.batched(status.members(), 0));
  const bool any_failed = worker.fetch<std::int32_t>(failed_flag, DType::int32).front() != 0;
  if (any_failed || worker.session().dry()) worker.finish(info, status);
}

}  // namespace

bool small_wins(const Worker& worker, const SmallProblem& given) {
  const SmallProblem problem = upright(given);
  const Matrix& a = problem.a;
  if (!has_gpu_solver(worker) || a.empty() || problem.first.empty()) return false;
  if (std::max({a.rows(), a.columns(), problem.first.columns()}) > longest_small_side) return false;
  const SmallMethod method = method_of(problem);
  const bool lacks_room =
      problem.routine == Dense::small_svd && worker.available() < room_for_block_jacobi;
  const Index order =
      a.members() == 1 && !lacks_room ? method.order_for_one : method.order_for_many;
  const Index elements = a.rows() * std::max(a.columns(), problem.second.columns());
  if (std::min(a.rows(), a.columns()) > order) return false;
  if (problem.routine == Dense::small_qr && a.members() == 1 && elements > order * order)
    return false;

  // The vendor has no batched SVD past order 32, so on a large batch our kernel wins even off-chip.
  constexpr Index many_members = 24;
  if (problem.routine == Dense::small_svd && a.members() >= many_members &&
      elements <= 2 * order * order) {
    return true;
  }
  DenseCall call{.routine = problem.routine};
  call.operands = {a.operand(), {}, problem.first.operand(), problem.second.operand()};
  call.operands[0].dtype = problem.dtype;
  return worker.workspace_bytes(call) == 0;
}

void run_small(Worker& worker, const SmallProblem& given, const Matrix& status,
               const Matrix& failed_flag) {
  const Scope scope(worker);
  const SmallProblem problem = upright(given);
  const SmallMethod method = method_of(problem);
  worker.session().note(method.name);
  const bool solves = problem.routine == Dense::small_solve;
  const Matrix a = place_for(worker, problem.a, problem.dtype);
  const Matrix first = place_for(worker, problem.first, problem.first.dtype);
  const Matrix second = place_for(worker, problem.second, problem.dtype);
  const Matrix third = place_for(worker, problem.third, problem.dtype);
  worker.copy(problem.a, a);
  if (solves) worker.copy(problem.second, second);
  worker.run({.routine = problem.routine, .integers = {problem.first_value}},
             {read(a),
              written(status),
              written(first),
              {second, !solves},
              written(third),
              written(failed_flag)},
             method.flops * elimination_flops(a));
  worker.copy(first, problem.first);
  if (!solves) worker.copy(second, problem.second);
  worker.copy(third, problem.third);
}

bool factor_small(Session& session, const SmallProblem& problem, const Matrix& status) {
  return small_wins(session.worker(), problem) &&
         in_chunks(session, problem.a, [&](Worker& worker, const Chunk& chunk) {
           SmallProblem some = problem;
           for (Matrix* each : {&some.a, &some.first, &some.second, &some.third}) {
             if (!each->empty()) *each = chunk(*each);
           }
           run_and_report(worker, some, chunk(status));
         });
}

}  // namespace einfold::linalg
