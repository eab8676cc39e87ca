#include "sim/dense.h"

#include <cstdlib>
#include <cstring>

#include "base/errors.h"
#include "base/size_refusal.h"
#include "device/cpu/dense.h"
#include "device/gpu/block_jacobi.h"
#include "device/gpu/dense_workspace.h"
#include "device/gpu/small/routines.h"

namespace einfold::sim {
namespace {

void check_addresses(const Allocations& memory, const DenseCall& call) {
  for (const DenseOperand& operand : call.operands) {
    if (operand.rows * operand.columns == 0) continue;
    Reach reach;
    reach.extend(operand.rows, operand.row_stride);
    reach.extend(operand.columns, operand.column_stride);
    reach.extend(call.members, operand.member_stride);
    memory.require(operand.data, reach, operand.dtype, "the device of " + describe(call));
  }
  const Index wanted = gpu::modelled_workspace(call);
  if (call.workspace_size.device_bytes < wanted ||
      (wanted > 0 && !memory.contains(call.workspace, wanted))) {
    fail_internal(describe(call), " lacks its workspace");
  }
}

void refuse_if_asked(std::string_view moment, const DenseCall& call) {
  const char* text = std::getenv("EINFOLD_SIM_REFUSE");
  if (text == nullptr) return;
  const DenseOperand& first = call.operands[0];
  for (const std::string& rule : split(text, ',')) {
    const std::vector<std::string> words = split(rule, ':');
    if (words.at(0) == moment && describe(call).starts_with(words.at(1) + " of") &&
        first.rows * first.columns * call.members > std::stoll(words.at(2))) {
      throw SizeRefusal("EINFOLD_SIM_REFUSE asked for this refusal.");
    }
  }
}

// A team of one thread, for the algorithms of the GPUs' small factorizations.
struct TeamOfOne {
  static constexpr int size = 1, lanes = 1, crews = 1;
  static constexpr int rank = 0, lane = 0, crew = 0, size_bits = 0, lane_bits = 0;

  static bool is_alone() { return true; }
  void sync() const {}
  void sync_crew() const {}
  auto across(auto value, int) const { return value; }
  auto largest(auto value) const { return value; }
  auto anyone(auto condition) const { return condition; }
};

void factor_alone(const DenseCall& call) {
  namespace small = gpu::small;
  small::Job job = small::plan(call, small::simulated_chip);
  for (small::Operand* each : {&job.a, &job.first, &job.second, &job.third}) each->width_shift = 0;
  small::visit(call, [&]<Dense Routine, class T>() {
    std::vector<T> chip(job.elements);
    for (Index member = 0; member < call.members; ++member) {
      T* memory = job.workspace == nullptr
                      ? chip.data()
                      : static_cast<T*>(job.workspace) + (member * job.elements);
      std::memset(memory, 0xFF, job.elements * sizeof(T));
      small::factor<Routine>(small::Member<T, TeamOfOne>{job, {}, member, false, memory});
    }
  });
}

// Returns whether any of the task's rotations was a large one.
template <class T>
bool run_task(const gpu::BlockJacobi& plan, const gpu::BlockJacobi::Task& task, T* a,
              Index leading) {
  namespace small = gpu::small;
  const small::PairRule<T> rule = plan.rule<T>();
  bool is_large = false;
  for (int meeting = 0; meeting < task.steps * plan.crews; ++meeting) {
    const int crew = meeting % plan.crews;
    const int p = task.kept(crew);
    const int q = task.passed(task.slot(crew, meeting / plan.crews));
    if (std::max(p, q) >= plan.order) continue;
    T* x = a + (p * leading);
    T* y = a + (q * leading);
    small::Products<T> products;
    for (int i = 0; i < plan.order; ++i) products.add(x[i], y[i]);
    is_large |= rule.turn(products, [&](const small::Rotation<T>& rotation) {
      for (int i = 0; i < plan.order; ++i) rotation.turn(x[i], y[i]);
    });
  }
  return is_large;
}

// The GPUs' schedule, one task at a time.
void run_block_jacobi(const DenseCall& call) {
  const gpu::BlockJacobi plan = gpu::plan_block_jacobi(call, gpu::small::simulated_chip);
  const DenseOperand& a = call.operands[0];
  gpu::small::visit_type(call.dtype(), [&]<class T>() {
    for (Index member = 0; member < call.members; ++member) {
      int unsettled = 0;
      for (int round = 0; round <= plan.last_round(unsettled); ++round) {
        for (int number = 0; number < plan.tasks; ++number) {
          if (run_task(plan, plan.task(round, number), a.member<T>(member), a.column_stride))
            unsettled = round + 1;
        }
      }
      *call.operands[1].member<std::int32_t>(member) = plan.has_converged(unsettled) ? 0 : 1;
    }
  });
}

// The CPU's routine allocates its own workspace. The caller's is overwritten, as a GPU's would be.
void compute(DenseCall call) {
  if (call.routine == Dense::block_jacobi) return run_block_jacobi(call);
  if (call.routine >= Dense::small_cholesky) return factor_alone(call);
  if (call.workspace_size.device_bytes > 0) {
    std::memset(call.workspace, 0xFF, call.workspace_size.device_bytes);
  }
  call.threads = 1;
  std::vector<std::byte> workspace(cpu::dense_workspace(call));
  call.workspace = workspace.data();
  call.workspace_size.device_bytes = std::ssize(workspace);
  cpu::run_dense(call);
}

}  // namespace

Index dense_workspace(const DenseCall& call) {
  refuse_if_asked("query", call);
  return gpu::modelled_workspace(call);
}

std::function<void()> dense_work(Simulator& simulator, int device, const DenseCall& call) {
  refuse_if_asked("launch", call);
  check_addresses(simulator.memories.at(device), call);
  const bool is_fast = call.routine == Dense::svd_fast;
  const bool is_svd =
      is_fast || call.routine == Dense::svd_safe || call.routine == Dense::small_svd;
  const bool is_eigh = call.routine == Dense::eigh || call.routine == Dense::small_eigh;
  const bool diverges =
      (is_svd && simulator.is_due("svd")) || (is_eigh && simulator.is_due("eigh"));
  const bool stalls = call.routine == Dense::block_jacobi && simulator.is_due("svd");
  const bool is_spoilt = is_fast && simulator.is_due("polar");
  return [=] {
    compute(call);
    if (diverges || stalls) *call.operands[1].member<std::int32_t>(0) = 1;
    if (diverges || is_spoilt) {
      const DenseOperand& values = call.operands[2];
      std::memset(values.data, 0, size_of(values.dtype));
    }
  };
}

}  // namespace einfold::sim
