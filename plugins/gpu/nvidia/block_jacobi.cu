// One-sided Jacobi on many multiprocessors, as device/gpu/block_jacobi.h schedules it. A crew holds
// its two columns in registers, and hands one on through shared memory after each step.
#include "device/gpu/block_jacobi.h"
#include "device/gpu/small/routines.h"
#include "gpu/dense.h"
#include "gpu/nvidia/eigh_math.cuh"

namespace einfold::gpu::small {
namespace {

constexpr int warp = 32;

// Running blocks take a member's tasks in order, and a task waits only for earlier ones. So the
// kernel ends however few of its blocks the GPU runs at a time.
struct Counters {
  static constexpr int all_done = 1 << 30;

  alignas(128) int dealt;
  alignas(128) int done;
  alignas(128) int unsettled;
};
static_assert(sizeof(Counters) == BlockJacobi::counter_bytes);

// Past this multiprocessor's cache, for what another block wrote.
template <class T>
__device__ T load_fresh(const T* where) {
  if constexpr (is_pair<T>) {
    using Both = std::conditional_t<sizeof(T) == 8, float2, double2>;
    const Both both = __ldcg(reinterpret_cast<const Both*>(where));
    return {both.x, both.y};
  } else {
    return __ldcg(where);
  }
}

// A lane's rows of a column.
template <class T, int Rows>
struct Column {
  T rows[Rows];

  // Calls visit(element, row).
  template <class Visit>
  __device__ __forceinline__ void for_rows(int lane, int lanes, const Visit& visit) {
#pragma unroll
    for (int k = 0; k < Rows; ++k) visit(rows[k], lane + k * lanes);
  }
};

// Rotates a crew's two columns. Returns whether the rotation was a large one.
template <class T, int Rows>
__device__ __forceinline__ bool meet(Column<T, Rows>& x, Column<T, Rows>& y,
                                     const PairRule<T>& rule, int crew, int warps) {
  using Real = RealPart<T>;
  alignas(16) __shared__ Real of_warps[BlockJacobi::most_threads / warp][4];
  Products<T> own;
#pragma unroll
  for (int k = 0; k < Rows; ++k) own.add(x.rows[k], y.rows[k]);
  Real sums[4] = {own.alpha, own.beta, real(own.gamma), imag(own.gamma)};
  const Real sum = gpu::eigh::warp_sums(sums);
  if (threadIdx.x % 8 == 0) of_warps[threadIdx.x / warp][threadIdx.x % warp / 8] = sum;
  warps > 1 ? __syncthreads() : __syncwarp();
#pragma unroll
  for (int i = 0; i < 4; ++i) sums[i] = of_warps[crew * warps][i];
#pragma unroll 1
  for (int other = 1; other < warps; ++other) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] += of_warps[crew * warps + other][i];
  }
  return rule.turn({sums[0], sums[1], number<T>(sums[2], sums[3])},
                   [&](const Rotation<T>& rotation) {
#pragma unroll
                     for (int k = 0; k < Rows; ++k) rotation.turn(x.rows[k], y.rows[k]);
                   });
}

template <class T, int Rows>
__global__ void __launch_bounds__(BlockJacobi::most_threads)
    orthogonalize(const BlockJacobi plan, const DenseOperand a, const DenseOperand status,
                  Counters* all_counters) {
  extern __shared__ Pair<double> chip_memory[];
  __shared__ int dealt;
  const Index member = blockIdx.x / plan.tasks;
  Counters& counters = all_counters[member];
  const int crew = threadIdx.x / plan.lanes;
  const int lane = threadIdx.x % plan.lanes;
  const PairRule<T> rule = plan.rule<T>();
  T* const matrix = static_cast<T*>(a.data) + member * a.member_stride;
  const auto load = [&](Column<T, Rows>& column, int j) {
    const T* home = matrix + j * a.column_stride;
    column.for_rows(lane, plan.lanes, [&](T& element, int i) {
      element = max(i, j) < plan.order ? load_fresh(home + i) : number<T>(0);
    });
  };
  const auto store = [&](Column<T, Rows>& column, int j) {
    T* home = matrix + j * a.column_stride;
    column.for_rows(lane, plan.lanes, [&](const T& element, int i) {
      if (max(i, j) < plan.order) home[i] = element;
    });
  };
  const auto slot = [&](int number) {
    return reinterpret_cast<T*>(chip_memory) + number * Rows * plan.lanes;
  };

  int next = threadIdx.x == 0 ? atomicAdd(&counters.dealt, 1) : 0;
  for (;;) {
    if (threadIdx.x == 0) {
      const volatile int& done = counters.done;
      for (const int earlier = next - next % plan.tasks; done < earlier;) {
      }
      __threadfence();
      dealt = next;
    }
    __syncthreads();
    const int round = dealt / plan.tasks;
    const BlockJacobi::Task task = plan.task(round, dealt % plan.tasks);
    // Other tasks of this round may raise it, but only if none of them ends here.
    const int unsettled = __ldcg(&counters.unsettled);
    Column<T, Rows> x, y;
    load(x, task.kept(crew));
    load(y, task.passed(crew));
    if (round > plan.last_round(unsettled)) {
      if (threadIdx.x > 0) return;
      static_cast<int*>(status.data)[member * status.member_stride] =
          plan.has_converged(unsettled) ? 0 : 1;
      atomicOr(&counters.done, Counters::all_done);
      return;
    }

    bool is_large = false;
    for (int step = 0;; ++step) {
      is_large |= meet(x, y, rule, crew, plan.lanes / warp);
      if (step == task.steps - 1) break;
      T* given = slot(task.slot(crew, step));
      y.for_rows(lane, plan.lanes, [&](const T& element, int i) { given[i] = element; });
      __syncthreads();
      const T* taken = slot(task.slot(crew, step + 1));
      y.for_rows(lane, plan.lanes, [&](T& element, int i) { element = taken[i]; });
    }

    if (threadIdx.x == 0) next = atomicAdd(&counters.dealt, 1);
    store(x, task.kept(crew));
    store(y, task.passed(task.slot(crew, task.steps - 1)));
    is_large = __syncthreads_or(is_large) != 0;
    if (threadIdx.x == 0) {
      if (is_large) atomicMax(&counters.unsettled, round + 1);
      __threadfence();
      atomicAdd(&counters.done, 1);
    }
  }
}

}  // namespace

void run_block_jacobi(const DenseCall& call, cudaStream_t stream) {
  const Chip chip = current_chip();
  const BlockJacobi plan = plan_block_jacobi(call, chip);
  check(cudaMemsetAsync(call.workspace, 0, call.members * sizeof(Counters), stream),
        "cudaMemsetAsync");
  visit_type(call.dtype(), [&]<class T>() {
    auto* kernel = plan.rows_for_lane == 4 ? orthogonalize<T, 4> : orthogonalize<T, 8>;
    const Index bytes = plan.chip_bytes(call.dtype());
    allow_chip_bytes(reinterpret_cast<const void*>(kernel), bytes, chip);
    kernel<<<call.members * plan.tasks, plan.crews * plan.lanes, bytes, stream>>>(
        plan, call.operands[0], call.operands[1], static_cast<Counters*>(call.workspace));
  });
  check(cudaGetLastError(), "launching a kernel");
}

}  // namespace einfold::gpu::small
