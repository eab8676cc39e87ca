#include "linalg/call/demand.h"

#include <algorithm>

#include "base/parallel.h"
#include "device/cpu/blas_library.h"
#include "machine/recent_machine.h"
#include "runtime/call.h"

namespace einfold::linalg {
namespace {

// Below this many multiplications, the CPU is faster than copying to a GPU and factoring there.
constexpr double small_multiplications = 1e8;

// The limit for a whole batch, per CPU thread: about one second, the time to start a GPU.
constexpr double small_batch_multiplications = 4e9;

// With fewer right sides, the CPU solves with a triangle faster than it sends that to a GPU.
constexpr Index least_sides_for_gpu = 32;

// How many times more eigh and the SVD cost than a matrix product of the same size.
constexpr double iteration_factor = 30;

// Working memory is at most about this many times the operands and results.
constexpr double working_factor = 4;

bool suits_cpu(const Task& task, const Settings& settings) {
  using enum Operation;
  const Index p = task.has_right_side() && task.operands[1].core_ndim == 2
                      ? task.operands[1].tensor.shape.back()
                      : 0;
  const Operation operation = task.problem.operation;
  const auto order = static_cast<double>(std::min(task.m, task.n));
  if (operation == solve_triangular) {
    return p < least_sides_for_gpu ||
           order * order * static_cast<double>(p) < small_multiplications;
  }
  const double multiplications = order * order * static_cast<double>(std::max(task.m, task.n) + p);
  const bool iterates = operation <= svdvals || task.finds_rank() || operation == eigh_apply;
  if (!iterates || task.members() == 1) return multiplications < small_multiplications;
  const double threads = settings.threads > 0 ? settings.threads : available_threads();
  const double each =
      iteration_factor * multiplications * (kind_of(task.dtype) == Kind::complex ? 4 : 1);
  return multiplications < small_multiplications &&
         each * static_cast<double>(task.members()) < small_batch_multiplications * threads;
}

}  // namespace

Demand demand_of(const Task& task, const Settings& settings, bool forecast) {
  cpu::load_blas();  // before the free memory is measured, of which it takes a part
  std::vector<Tensor> tensors;
  for (const auto* roles : {&task.operands, &task.results}) {
    std::ranges::transform(*roles, std::back_inserter(tensors), &Role::tensor);
  }
  Demand demand = einfold::demand_of(tensors, {});
  demand.small = suits_cpu(task, settings);
  demand.forecast = forecast;
  for (const Role& result : task.results) {
    if (lacks_pages(result.tensor)) demand.unallocated_result += byte_span(result.tensor).high;
  }
  return demand;
}

Settings without_checkpoint(Settings settings) {
  settings.checkpoint.clear();
  return settings;
}

Machine machine_for(const Task& task, const Settings& settings, bool forecast) {
  if (!settings.checkpoint.empty())
    return machine_for(task, without_checkpoint(settings), forecast);
  const Demand demand = demand_of(task, settings, forecast);
  double bytes = 0;
  for (const auto* roles : {&task.operands, &task.results}) {
    for (const Role& role : *roles) {
      bytes +=
          static_cast<double>(checked_volume(role.tensor.shape, size_of(task.dtype), role.name));
    }
  }
  return working_factor * bytes > negligible_bytes ? discover_machine(settings, demand)
                                                   : *recent_machine(settings, demand);
}

}  // namespace einfold::linalg
