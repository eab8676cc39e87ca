#include "gpu/nvidia/blas.h"

#include <cublas_v2.h>

#include <complex>

#include "base/errors.h"
#include "base/size_refusal.h"
#include "device/gpu/emulation.h"

namespace einfold::gpu {
namespace {

// Of cuBLAS 13.1, which older headers lack.
constexpr int emulated_float64 = 79;  // CUBLAS_COMPUTE_64F_EMULATED_FIXEDPOINT
constexpr int guarded_mantissa = 0;   // CUDA_EMULATION_MANTISSA_CONTROL_DYNAMIC
#if CUBLAS_VERSION >= 130100
static_assert(emulated_float64 == CUBLAS_COMPUTE_64F_EMULATED_FIXEDPOINT &&
              guarded_mantissa == CUDA_EMULATION_MANTISSA_CONTROL_DYNAMIC);
#endif

// A complex factor also serves as a real one of its precision.
alignas(16) constexpr std::array<std::complex<float>, 2> single_factors{0, 1};
alignas(16) constexpr std::array<std::complex<double>, 2> double_factors{0, 1};

struct Cublas {
  decltype(&cublasCreate_v2) create;
  decltype(&cublasDestroy_v2) destroy;
  decltype(&cublasSetStream_v2) set_stream;
  decltype(&cublasSetMathMode) set_math_mode;
  decltype(&cublasSetWorkspace_v2) set_workspace;
  decltype(&cublasGetStatusString) status_text;
  cublasStatus_t (*set_mantissa_control)(cublasHandle_t, int);  // null if it cannot emulate
  cublasStatus_t (*gemm)(cublasHandle_t, cublasOperation_t, cublasOperation_t, Index, Index, Index,
                         const void*, const void*, cudaDataType, Index, const void*, cudaDataType,
                         Index, const void*, void*, cudaDataType, Index, cublasComputeType_t,
                         cublasGemmAlgo_t);
  cublasStatus_t (*batched_gemm)(cublasHandle_t, cublasOperation_t, cublasOperation_t, Index, Index,
                                 Index, const void*, const void*, cudaDataType, Index, long long,
                                 const void*, cudaDataType, Index, long long, const void*, void*,
                                 cudaDataType, Index, long long, Index, cublasComputeType_t,
                                 cublasGemmAlgo_t);
};

Cublas load() {
  const auto find = []<class Function>(Function& function, const char* symbol) {
    function = blas_library().find<Function>(symbol);
  };
  Cublas library{};
  find(library.create, "cublasCreate_v2");
  find(library.destroy, "cublasDestroy_v2");
  find(library.set_stream, "cublasSetStream_v2");
  find(library.set_math_mode, "cublasSetMathMode");
  find(library.set_workspace, "cublasSetWorkspace_v2");
  find(library.status_text, "cublasGetStatusString");
  find(library.gemm, "cublasGemmEx_64");
  find(library.batched_gemm, "cublasGemmStridedBatchedEx_64");
  if (const char* name = "cublasSetFixedPointEmulationMantissaControl"; blas_library().has(name))
    find(library.set_mantissa_control, name);
  return library;
}

const Cublas& cublas() {
  static const Cublas loaded = load();
  return loaded;
}

cublasOperation_t flag(bool transpose) { return transpose ? CUBLAS_OP_T : CUBLAS_OP_N; }

}  // namespace

// The calls that we make are the same in CUDA 12 and 13, so one build serves either's libraries.
const SharedLibrary& blas_library() {
  static const SharedLibrary loaded = [] {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    std::vector versions{CUBLAS_VER_MAJOR};
    for (const int other : {13, 12}) {
      if (other != CUBLAS_VER_MAJOR && (driver == 0 || driver / 1000 >= other))
        versions.push_back(other);
    }
    return SharedLibrary("cuBLAS", versions);
  }();
  return loaded;
}

void check_blas(int status, std::string_view routine) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string text =
      concat(routine, ": ", cublas().status_text(static_cast<cublasStatus_t>(status)), ".");
  if (status == CUBLAS_STATUS_INVALID_VALUE || status == CUBLAS_STATUS_NOT_SUPPORTED)
    throw SizeRefusal(text);
  fail_setup(text);
}

cudaDataType vendor_type(DType dtype) {
  if (dtype == DType::float16) return CUDA_R_16F;
  if (dtype == DType::bfloat16) return CUDA_R_16BF;
  if (dtype == DType::float32) return CUDA_R_32F;
  if (dtype == DType::float64) return CUDA_R_64F;
  return dtype == DType::complex64 ? CUDA_C_32F : CUDA_C_64F;
}

Blas::~Blas() {
  if (handle_ != nullptr) cublas().destroy(handle_);
}

cublasContext* Blas::handle(cudaStream_t stream) {
  if (handle_ == nullptr) {
    check_blas(cublas().create(&handle_), "cublasCreate");
    // Otherwise cuBLAS may round the parts of a long sum to a 16-bit result's type.
    check_blas(cublas().set_math_mode(handle_, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
               "cublasSetMathMode");
  }
  check_blas(cublas().set_stream(handle_, stream), "cublasSetStream");
  return handle_;
}

// Returns false, with nothing done, if this cuBLAS cannot emulate this product.
bool Blas::emulate(const BlasCall& call) {
  const Cublas& blas = cublas();
  const GemmForm& form = call.form;
  const std::optional<GemmBlock> block = emulated_block(form, call.dtype, call.workspace_bytes);
  if (!block || blas.set_mantissa_control == nullptr ||
      blas.set_mantissa_control(handle_, guarded_mantissa) != CUBLAS_STATUS_SUCCESS) {
    return false;
  }
  const Axis batch = form.independent.empty() ? Axis{1, 0, 0, 0} : form.independent.front();
  const cudaDataType type = vendor_type(call.dtype);
  const Index size = size_of(call.dtype);
  const auto multiply_block = [&](Index member, Index i, Index j, Index l) {
    const Index a =
        (member * batch.a) + (form.transpose_a ? l + (i * form.lda) : i + (l * form.lda));
    const Index b =
        (member * batch.b) + (form.transpose_b ? j + (l * form.ldb) : l + (j * form.ldb));
    const Index c = (member * batch.c) + i + (j * form.ldc);
    const auto in_mode = [&](cublasComputeType_t mode) {
      return blas.gemm(handle_, flag(form.transpose_a), flag(form.transpose_b),
                       std::min(block->m, form.m - i), std::min(block->n, form.n - j),
                       std::min(block->k, form.k - l), &double_factors[1],
                       static_cast<const std::byte*>(call.args.a) + (a * size), type, form.lda,
                       static_cast<const std::byte*>(call.args.b) + (b * size), type, form.ldb,
                       &double_factors[l > 0 || call.args.accumulate != 0 ? 1 : 0],
                       static_cast<std::byte*>(call.args.c) + (c * size), type, form.ldc, mode,
                       CUBLAS_GEMM_DEFAULT);
    };
    // NOLINTNEXTLINE(*EnumCastOutOfRange)
    cublasStatus_t status = in_mode(static_cast<cublasComputeType_t>(emulated_float64));
    if (status != CUBLAS_STATUS_SUCCESS) status = in_mode(CUBLAS_COMPUTE_64F);  // as on Turing
    if (status != CUBLAS_STATUS_SUCCESS)
      fail_setup("cublasGemmEx_64: ", blas.status_text(status), ".");
  };
  for (Index member = 0; member < batch.extent; ++member) {
    for (Index j = 0; j < form.n; j += block->n) {
      for (Index i = 0; i < form.m; i += block->m) {
        for (Index l = 0; l < form.k; l += block->k) multiply_block(member, i, j, l);
      }
    }
  }
  return true;
}

void Blas::multiply(const BlasCall& call, cudaStream_t stream) {
  const Cublas& blas = cublas();
  check_blas(blas.set_workspace(handle(stream), call.args.workspace, call.workspace_bytes),
             "cublasSetWorkspace");
  if (call.may_emulate && emulate(call)) return;

  const bool single = call.dtype != DType::float64 && call.dtype != DType::complex128;
  const auto factor = [&](size_t value) {
    return single ? static_cast<const void*>(&single_factors[value]) : &double_factors[value];
  };
  const void* beta = factor(call.args.accumulate != 0 ? 1 : 0);
  const cublasComputeType_t single_mode = call.allow_tf32 && is_blas_type(call.dtype)
                                              ? CUBLAS_COMPUTE_32F_FAST_TF32
                                              : CUBLAS_COMPUTE_32F;
  const cublasComputeType_t mode = single ? single_mode : CUBLAS_COMPUTE_64F;
  const cudaDataType type = vendor_type(call.dtype);
  const cudaDataType result = vendor_type(call.result_type);
  const GemmForm& form = call.form;
  const Axis batch = form.independent.empty() ? Axis{1, 0, 0, 0} : form.independent.front();
  const cublasStatus_t status =
      batch.extent == 1
          ? blas.gemm(handle_, flag(form.transpose_a), flag(form.transpose_b), form.m, form.n,
                      form.k, factor(1), call.args.a, type, form.lda, call.args.b, type, form.ldb,
                      beta, call.args.c, result, form.ldc, mode, CUBLAS_GEMM_DEFAULT)
          : blas.batched_gemm(handle_, flag(form.transpose_a), flag(form.transpose_b), form.m,
                              form.n, form.k, factor(1), call.args.a, type, form.lda, batch.a,
                              call.args.b, type, form.ldb, batch.b, beta, call.args.c, result,
                              form.ldc, batch.c, batch.extent, mode, CUBLAS_GEMM_DEFAULT);
  if (status == CUBLAS_STATUS_SUCCESS) return;
  check_blas(status, concat("cublasGemmEx_64 of ", batch.extent, " ", name_of(call.dtype),
                            " products with m = ", form.m, ", n = ", form.n, " and k = ", form.k));
}

}  // namespace einfold::gpu
