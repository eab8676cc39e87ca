#include "gpu/nvidia/blas.h"

#include <cublas_v2.h>

#include <complex>

#include "base/errors.h"

namespace einfold::gpu {
namespace {

struct Cublas {
  decltype(&cublasCreate_v2) create;
  decltype(&cublasDestroy_v2) destroy;
  decltype(&cublasSetStream_v2) set_stream;
  decltype(&cublasSetMathMode) set_math_mode;
  decltype(&cublasSetWorkspace_v2) set_workspace;
  decltype(&cublasGetStatusString) status_text;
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
  return library;
}

const Cublas& cublas() {
  static const Cublas loaded = load();
  return loaded;
}

cublasOperation_t flag(bool transpose) { return transpose ? CUBLAS_OP_T : CUBLAS_OP_N; }

}  // namespace

const SharedLibrary& blas_library() {
  static const SharedLibrary loaded("cuBLAS", CUBLAS_VER_MAJOR);
  return loaded;
}

void check_blas(int status, std::string_view routine) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail_setup(routine, ": ", cublas().status_text(static_cast<cublasStatus_t>(status)), ".");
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

void Blas::multiply(const BlasCall& call, cudaStream_t stream) {
  const Cublas& blas = cublas();
  check_blas(blas.set_workspace(handle(stream), call.args.workspace, call.workspace_bytes),
             "cublasSetWorkspace");

  // A complex factor also serves as a real one of its precision.
  alignas(16) static constexpr std::array<std::complex<float>, 2> single_factors{0, 1};
  alignas(16) static constexpr std::array<std::complex<double>, 2> double_factors{0, 1};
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
