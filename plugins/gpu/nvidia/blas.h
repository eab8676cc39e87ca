// cuBLAS. It is loaded on first use, since it is large and many jobs never need it.
#pragma once

#include <library_types.h>

#include "base/errors.h"
#include "base/gemm_form.h"
#include "device/gpu/vendor_library.h"
#include "gpu/vendor.h"

struct cublasContext;

namespace einfold::gpu {

const SharedLibrary& blas_library();
void check_blas(int status, std::string_view routine);
cudaDataType vendor_type(DType dtype);

struct BlasCall {
  const GemmForm& form;  // with at most one independent axis, and no summed one
  DType dtype;
  DType result_type;  // for short floats, it may be float32
  bool allow_tf32;
  bool may_emulate;          // as in device/gpu/emulation.h
  einfold_kernel_args args;  // a and b as the form's A and B
  Index workspace_bytes;
};

// One for each queue, since a handle has one stream and one workspace.
class Blas {
 public:
  Blas() = default;
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas();

  // Set to the stream, which also gives it the library's own workspace again.
  cublasContext* handle(cudaStream_t stream);

  // Throws SizeRefusal only while c is unchanged.
  void multiply(const BlasCall& call, cudaStream_t stream);

 private:
  bool emulate(const BlasCall& call);

  cublasContext* handle_ = nullptr;
};

}  // namespace einfold::gpu
