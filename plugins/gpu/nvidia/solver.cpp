#include "gpu/nvidia/solver.h"

#include <cusolverDn.h>

#include "base/size_refusal.h"
#include "gpu/dense.h"

// These came with CUDA 12.6.2. Where the header has them too, the compiler compares the two.
// NOLINTBEGIN(readability-*)
extern "C" {
cusolverStatus_t cusolverDnXsyevBatched_bufferSize(cusolverDnHandle_t, cusolverDnParams_t,
                                                   cusolverEigMode_t, cublasFillMode_t, int64_t,
                                                   cudaDataType, const void*, int64_t, cudaDataType,
                                                   const void*, cudaDataType, size_t*, size_t*,
                                                   int64_t);
cusolverStatus_t cusolverDnXsyevBatched(cusolverDnHandle_t, cusolverDnParams_t, cusolverEigMode_t,
                                        cublasFillMode_t, int64_t, cudaDataType, void*, int64_t,
                                        cudaDataType, void*, cudaDataType, void*, size_t, void*,
                                        size_t, int*, int64_t);
}
// NOLINTEND(readability-*)

// The function of this name in the loaded library, and the check of what it returns.
#define EINFOLD_SOLVER(name)                                                       \
  Routine(                                                                         \
      [] {                                                                         \
        static const auto found = solver_library().find<decltype(&(name))>(#name); \
        return found;                                                              \
      }(),                                                                         \
      #name)

namespace einfold::gpu {
namespace {

constexpr Index alignment = 256;

std::string_view likely_cause(cusolverStatus_t status) {
  switch (status) {
    case CUSOLVER_STATUS_NOT_INITIALIZED:
    case CUSOLVER_STATUS_ALLOC_FAILED:
      return "It found no memory of its own: use a smaller --device-memory.";
    case CUSOLVER_STATUS_ARCH_MISMATCH: return "This version does not support the GPU.";
    default:
      return "The GPU may be out of memory or have failed earlier, or cuSOLVER and cuBLAS may be "
             "from different versions of CUDA.";
  }
}

template <class Function>
struct Routine {
  Routine(Function found, const char* symbol) : function(found), name(symbol) {}

  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    check_status(function(arguments...));
  }

  void check_status(cusolverStatus_t status) const {
    if (status == CUSOLVER_STATUS_SUCCESS) return;
    const std::string failure = concat(name, " returned status ", static_cast<int>(status), ". ");
    // A query only counts, so its internal error is an overflow.
    const bool is_query = std::string_view(name).ends_with("_bufferSize");
    if (status == CUSOLVER_STATUS_INVALID_VALUE || status == CUSOLVER_STATUS_NOT_SUPPORTED ||
        (is_query && status == CUSOLVER_STATUS_INTERNAL_ERROR)) {
      throw SizeRefusal(failure +
                        "This version may not take a matrix of this size: with a --device-memory "
                        "too small for the whole of it, einfold works in blocks.");
    }
    fail_setup(failure, likely_cause(status));
  }

  Function function;
  const char* name;
};

bool is_dense_batch(const DenseCall& call) {
  const DenseOperand& a = call.operands[0];
  // Past this order in double precision, the batched routine takes as long as 10 single ones.
  const bool is_slow = a.rows > 128 && real_type_of(a.dtype) == DType::float64 && call.members < 10;
  static const bool has_routine = solver_library().has("cusolverDnXsyevBatched");
  return has_routine && is_small_batch(call) && !is_slow &&
         a.member_stride == blas_form(a).leading * a.columns &&
         call.operands[2].member_stride == a.rows && call.members * a.member_stride <= INT32_MAX;
}

// CUDA 12's query may pass a size that the routine then refuses.
void refuse_known_limits(const DenseCall& call) {
  constexpr Index most_order = 32768;
  if ((call.routine == Dense::eigh || call.routine == Dense::svd_fast) &&
      solver_library().version() < 12 && call.operands[0].columns > most_order) {
    throw SizeRefusal(concat("the cuSOLVER of CUDA 12 stops at order ", most_order, "."));
  }
}

// The polar SVD gives V and not its adjoint, so V goes at the start of the workspace.
Index private_bytes(const DenseCall& call) {
  const DenseOperand& a = call.operands[0];
  if (call.routine != Dense::svd_fast) return 0;
  return round_up(a.columns * a.columns * size_of(a.dtype), alignment);
}

// Each routine and its query begin with the same arguments. This calls use(query, routine, those)
// for one member, where routine(workspace..., status) takes the rest.
template <class Use>
void with_routine(const DenseCall& call, Index member, cudaStream_t stream, const Use& use) {
  const auto at = [&](size_t i) {
    return call.operands[i].member<std::byte>(member * size_of(call.operands[i].dtype));
  };
  const auto leading = [&](size_t i) { return blas_form(call.operands[i]).leading; };
  const cudaDataType type = vendor_type(call.dtype());
  const cudaDataType real = vendor_type(real_type_of(call.dtype()));
  const Index m = call.operands[0].rows;
  const Index n = call.operands[0].columns;
  const auto mode = call.vectors ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR;
  const signed char job = call.vectors ? 'S' : 'N';
  const auto lower = CUBLAS_FILL_MODE_LOWER;
  switch (call.routine) {
    case Dense::potrf:
      return use(EINFOLD_SOLVER(cusolverDnXpotrf_bufferSize), EINFOLD_SOLVER(cusolverDnXpotrf),
                 call.part == Part::lower ? lower : CUBLAS_FILL_MODE_UPPER, n, type, at(0),
                 leading(0), type);
    case Dense::getrf: {
      const auto routine = [&](auto handle, auto params, auto, auto, auto, auto, auto,
                               auto... rest) {
        EINFOLD_SOLVER(cusolverDnXgetrf)(handle, params, m, n, type, at(0), leading(0),
                                         reinterpret_cast<Index*>(at(2)), rest...);
      };
      return use(EINFOLD_SOLVER(cusolverDnXgetrf_bufferSize), routine, m, n, type, at(0),
                 leading(0), type);
    }
    case Dense::geqrf:
      return use(EINFOLD_SOLVER(cusolverDnXgeqrf_bufferSize), EINFOLD_SOLVER(cusolverDnXgeqrf), m,
                 n, type, at(0), leading(0), type, at(2), type);
    case Dense::eigh: {
      if (!is_dense_batch(call)) {
        return use(EINFOLD_SOLVER(cusolverDnXsyevd_bufferSize), EINFOLD_SOLVER(cusolverDnXsyevd),
                   mode, lower, n, type, at(0), leading(0), real, at(2), type);
      }
      const auto batched = [&](auto routine) {
        return [routine, &call](auto... all) { routine(all..., call.members); };
      };
      return use(batched(EINFOLD_SOLVER(cusolverDnXsyevBatched_bufferSize)),
                 batched(EINFOLD_SOLVER(cusolverDnXsyevBatched)), mode, lower, n, type, at(0),
                 leading(0), real, at(2), type);
    }
    case Dense::svd_fast: {
      const auto routine = [&](auto... all) {
        double perturbation = 0;  // the caller checks the result itself
        const auto gesvdp = EINFOLD_SOLVER(cusolverDnXgesvdp);
        const cusolverStatus_t status = gesvdp.function(all..., &perturbation);
        if (status != CUSOLVER_STATUS_EXECUTION_FAILED &&
            status != CUSOLVER_STATUS_INTERNAL_ERROR) {
          return gesvdp.check_status(status);
        }
        // That is how it gives up on a badly graded matrix. A fault of the GPU shows here too.
        check(cudaStreamSynchronize(stream), gesvdp.name);
        check(cudaMemsetAsync(at(1), 1, sizeof(int), stream), "cudaMemsetAsync");
      };
      return use(EINFOLD_SOLVER(cusolverDnXgesvdp_bufferSize), routine, mode, 1, m, n, type, at(0),
                 leading(0), real, at(2), type, at(3), std::max(leading(3), m), type,
                 call.workspace, n, type);
    }
    default:
      return use(EINFOLD_SOLVER(cusolverDnXgesvd_bufferSize), EINFOLD_SOLVER(cusolverDnXgesvd), job,
                 job, m, n, type, at(0), leading(0), real, at(2), type, at(3),
                 std::max(leading(3), m), type, at(4), std::max(leading(4), n), type);
  }
}

void factor_batch(cusolverDnHandle_t handle, const DenseCall& call, cudaStream_t stream) {
  const DenseOperand& a = call.operands[0];
  const std::string name =
      concat("cusolverDn", "SDCZ"[static_cast<int>(a.dtype) - EINFOLD_FLOAT32], "potrfBatched");
  using Function =
      cusolverStatus_t (*)(cusolverDnHandle_t, cublasFillMode_t, int, void**, int, void*, int);
  Routine(solver_library().find<Function>(name.c_str()), name.c_str())(
      handle, CUBLAS_FILL_MODE_LOWER, static_cast<int>(a.rows), address_table(call, 0, 0, stream),
      static_cast<int>(blas_form(a).leading), call.operands[1].data,
      static_cast<int>(call.members));
}

bool is_batched_potrf(const DenseCall& call) {
  return call.routine == Dense::potrf && call.part == Part::lower && is_small_batch(call) &&
         blas_form(call.operands[0]).leading <= INT32_MAX;
}

// It has only a 32-bit form. The rest are the workspace and the status, or a place for its count.
template <class... Rest>
void call_orgqr(cusolverDnHandle_t handle, const DenseCall& call, Index member, const char* suffix,
                Rest... rest) {
  const DenseOperand& a = call.operands[0];
  const DenseOperand& tau = call.operands[2];
  const Index leading = blas_form(a).leading;
  if (leading * a.columns > INT32_MAX) fail_internal("orgqr takes no more than 2^31 elements");
  const std::string name = concat("cusolverDn", "SDCZ"[static_cast<int>(a.dtype) - EINFOLD_FLOAT32],
                                  kind_of(a.dtype) == Kind::complex ? "ungqr" : "orgqr", suffix);
  using Function =
      cusolverStatus_t (*)(cusolverDnHandle_t, int, int, int, void*, int, void*, Rest...);
  const Index step = member * size_of(a.dtype);
  Routine(solver_library().find<Function>(name.c_str()), name.c_str())(
      handle, static_cast<int>(a.rows), static_cast<int>(a.columns), static_cast<int>(tau.rows),
      a.member<std::byte>(step), static_cast<int>(leading), tau.member<std::byte>(step), rest...);
}

void write_adjoint_of_v(const DenseCall& call, Index member, cudaStream_t stream) {
  DenseCall adjoint{.routine = Dense::combine};
  DenseOperand& vh = adjoint.operands[0] = call.operands[4];
  vh.data = vh.member<std::byte>(member * size_of(vh.dtype));
  adjoint.operands[1] = {call.workspace, vh.rows, vh.rows, vh.rows, 1, 0, vh.dtype, true};
  run_elementwise(adjoint, stream);
}

}  // namespace

const SharedLibrary& solver_library() {
  // It needs the cuBLAS of its own CUDA, whose number is one higher, and may not find it by itself.
  static const SharedLibrary loaded("cuSOLVER", {blas_library().version() - 1});
  return loaded;
}

Solver::~Solver() {
  if (params_ != nullptr) EINFOLD_SOLVER(cusolverDnDestroyParams).function(params_);
  if (handle_ != nullptr) EINFOLD_SOLVER(cusolverDnDestroy).function(handle_);
}

void Solver::start() {
  if (handle_ == nullptr) EINFOLD_SOLVER(cusolverDnCreate)(&handle_);
  if (params_ == nullptr) EINFOLD_SOLVER(cusolverDnCreateParams)(&params_);
}

DenseWorkspace Solver::workspace(const DenseCall& call) {
  if (call.routine == Dense::getrs) return {alignment, 0};  // for its status
  if (is_batched_potrf(call)) return {address_table_bytes(call), 0};
  start();
  refuse_known_limits(call);
  if (call.routine == Dense::orgqr) {
    int count = 0;
    call_orgqr(handle_, call, 0, "_bufferSize", &count);
    return {count * size_of(call.dtype()), 0};
  }
  size_t device_bytes = 0;
  size_t host_bytes = 0;
  with_routine(call, 0, nullptr, [&](const auto& query, const auto&, auto... arguments) {
    query(handle_, params_, arguments..., &device_bytes, &host_bytes);
  });
  return {private_bytes(call) + static_cast<Index>(device_bytes), static_cast<Index>(host_bytes)};
}

void Solver::run(const DenseCall& call, cudaStream_t stream) {
  start();
  EINFOLD_SOLVER(cusolverDnSetStream)(handle_, stream);
  if (is_batched_potrf(call)) return factor_batch(handle_, call, stream);
  const Index taken = private_bytes(call);
  const bool at_once = call.routine == Dense::eigh && is_dense_batch(call);
  for (Index member = 0; member < (at_once ? 1 : call.members); ++member) {
    if (call.routine == Dense::orgqr) {
      const auto count = static_cast<int>(call.workspace_size.device_bytes / size_of(call.dtype()));
      call_orgqr(handle_, call, member, "", call.workspace, count,
                 call.operands[1].member<int>(member));
      continue;
    }
    if (call.routine == Dense::getrs) {
      const DenseOperand& b = call.operands[0];
      const DenseOperand& lu = call.operands[1];
      const Index step = member * size_of(b.dtype);
      const cudaDataType type = vendor_type(b.dtype);
      EINFOLD_SOLVER(cusolverDnXgetrs)(
          handle_, params_, CUBLAS_OP_N, b.rows, b.columns, type, lu.member<std::byte>(step),
          blas_form(lu).leading, call.operands[2].member<Index>(member), type,
          b.member<std::byte>(step), blas_form(b).leading, static_cast<int*>(call.workspace));
      continue;
    }
    // The host's workspace is about to be used again.
    if (member > 0 && call.workspace_size.host_bytes > 0) {
      check(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
    }
    with_routine(call, member, stream, [&](const auto&, const auto& routine, auto... arguments) {
      routine(handle_, params_, arguments..., static_cast<std::byte*>(call.workspace) + taken,
              static_cast<size_t>(call.workspace_size.device_bytes - taken), call.host_workspace,
              static_cast<size_t>(call.workspace_size.host_bytes),
              call.operands[1].member<int>(member));
    });
    if (call.routine == Dense::svd_fast && call.vectors) write_adjoint_of_v(call, member, stream);
  }
}

}  // namespace einfold::gpu
