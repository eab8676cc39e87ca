#include "device/cpu/dense.h"

#include <algorithm>
#include <optional>

#include "base/parallel.h"
#include "device/cpu/blas_library.h"
#include "device/cpu/eigh.h"

namespace einfold::cpu {
namespace {

// Multiplications that are worth waking a thread for.
constexpr double grain = 1 << 17;

// From this order on, one matrix keeps several threads busy, and one workspace is enough.
constexpr Index large_order = 512;

bool is_blas(Dense routine) { return routine <= Dense::trmm; }
bool is_elementwise(Dense routine) { return !is_blas(routine) && routine <= Dense::swap_rows; }

double work_per_member(const DenseCall& call) {
  const DenseOperand& first = call.operands[0];
  const DenseOperand& second = call.operands[1];
  const auto elements = [](const DenseOperand& operand) {
    return static_cast<double>(operand.rows * operand.columns);
  };
  constexpr double overhead = 200;
  if (is_elementwise(call.routine)) return 4 * std::max(elements(first), elements(second));
  const bool is_product = is_blas(call.routine) || call.routine == Dense::getrs;
  const Index depth = is_product ? second.columns : std::min(first.rows, first.columns);
  return overhead + (elements(first) * static_cast<double>(depth));
}

int threads_for_work(double work, int most) {
  return static_cast<int>(std::clamp<double>(work / grain, 1, most));
}

// How many members are worked on at once.
int teams_for(const DenseCall& call) {
  const DenseOperand& first = call.operands[0];
  if (std::min(first.rows, first.columns) >= large_order) return 1;
  const double iterations = call.routine >= Dense::eigh ? 30 : 1;
  const double work = iterations * work_per_member(call) * static_cast<double>(call.members);
  return static_cast<int>(std::min<Index>(threads_for_work(work, call.threads), call.members));
}

}  // namespace

Index dense_workspace(const DenseCall& call) {
  if (call.routine >= Dense::band_panel) return 0;
  return call.routine < Dense::geqrf ? 0 : teams_for(call) * lapack_workspace(call);
}

void run_dense(const DenseCall& call) {
  if (call.routine >= Dense::band_panel) return run_eigh_stage(call);
  const int teams = teams_for(call);
  const int threads = teams > 1 ? 1 : threads_for_work(work_per_member(call), call.threads);
  std::optional<BlasLease> lease;
  if (!is_elementwise(call.routine)) {
    using enum BlasLease::Threads;
    lease.emplace(std::max(teams, threads), teams > 1 ? ours : its_own);
  }
  const Index share = call.workspace_size.device_bytes / teams;
  const Index tasks = std::min(call.members, Index{8} * teams);
  parallel_for(tasks, lease ? std::min(teams, lease->threads()) : teams, [&](Index task, int team) {
    const Index end = share_begin(call.members, tasks, task + 1);
    for (Index member = share_begin(call.members, tasks, task); member < end; ++member) {
      if (is_blas(call.routine)) {
        run_blas(call, member);
      } else if (is_elementwise(call.routine)) {
        run_elementwise(call, member, threads);
      } else {
        run_lapack(call, member, static_cast<std::byte*>(call.workspace) + (team * share));
      }
    }
  });
}

}  // namespace einfold::cpu
