// The kernels that change elements one by one: EINFOLD_CONJUGATE and EINFOLD_UPDATE.
#include "base/factors.h"
#include "gpu/elements.cuh"
#include "gpu/indexing.cuh"

namespace einfold::gpu {
namespace {

template <class T>
__device__ T times(einfold_scalar factor, T value) {
  if constexpr (std::is_integral_v<T>) {
    return multiply_add(static_cast<T>(static_cast<std::int64_t>(factor.real)), value, T{});
  } else {
    return static_cast<T>(factor.real) * value;
  }
}

// A real factor scales each part alone, so that an infinity in one does not reach the other.
template <class Real>
__device__ Complex<Real> times(einfold_scalar factor, Complex<Real> value) {
  const Complex<Real> own{static_cast<Real>(factor.real), static_cast<Real>(factor.imag)};
  if (factor.imag == 0) return {own.re * value.re, own.re * value.im};
  return multiply_add(own, value, Complex<Real>{});
}

struct Updated {
  Factors factors;

  template <class T>
  __device__ T operator()(T value, const T* old) const {
    const T scaled = times(factors.alpha, value);
    if (factors.beta.real == 0 && factors.beta.imag == 0) return scaled;
    return add(scaled, times(factors.beta, *old));
  }
};

struct Conjugated {
  template <class T>
  __device__ T operator()(T value, const T* /*old*/) const {
    return {value.re, -value.im};
  }
};

template <class T, class Change>
__global__ void __launch_bounds__(block_threads)
    change_elements(const __grid_constant__ CopyParams params, const T* a, T* c, Change change) {
  const unsigned end = min((blockIdx.x + 1) * copy_tile, params.plane.x.volume);
  for (unsigned i = blockIdx.x * copy_tile + threadIdx.x; i < end; i += block_threads) {
    const Offsets at = locate(params.digits, params.plane.x, i);
    c[at.c] = change(a[at.a], c + at.c);
  }
}

template <class T, class Change>
cudaError_t launch_change(const CopyParams& params, const einfold_kernel_args& args, Change change,
                          cudaStream_t stream) {
  change_elements<<<params.plane.tiles, block_threads, 0, stream>>>(
      params, static_cast<const T*>(args.a), static_cast<T*>(args.c), change);
  return cudaGetLastError();
}

}  // namespace

cudaError_t launch_conjugate(const CopyParams& params, DType dtype, const einfold_kernel_args& args,
                             cudaStream_t stream) {
  return dtype == DType::complex64
             ? launch_change<Complex<float>>(params, args, Conjugated{}, stream)
             : launch_change<Complex<double>>(params, args, Conjugated{}, stream);
}

cudaError_t launch_update(const CopyParams& params, DType dtype, const einfold_kernel_args& args,
                          cudaStream_t stream) {
  const Updated change{*static_cast<const Factors*>(args.b)};
  return visit_arithmetic(dtype, [&]<class T>(T) {
    if constexpr (std::is_same_v<T, Bool>) {
      return cudaErrorInvalidValue;
    } else {
      return launch_change<T>(params, args, change, stream);
    }
  });
}

}  // namespace einfold::gpu
