// Puts eigenvalues in ascending order, with their vectors. cuSOLVER 12.0 promises that order, but
// at some sizes does not keep it within a cluster.
#include "gpu/dense.h"
#include "gpu/elements.cuh"

namespace einfold::gpu {
namespace {

constexpr int warp = 32;

// A block for each member. It is a selection sort, since there is seldom anything to do.
template <class T, class Real>
__global__ void order_pairs(const DenseOperand vectors, const DenseOperand values) {
  Real* w = static_cast<Real*>(values.data) + blockIdx.x * values.member_stride;
  T* v = static_cast<T*>(vectors.data) + blockIdx.x * vectors.member_stride;
  const Index n = values.rows;
  bool descends = false;
  for (Index i = threadIdx.x + 1; i < n; i += blockDim.x) descends = descends || w[i] < w[i - 1];
  if (__syncthreads_or(descends) == 0) return;
  for (Index k = 0; k + 1 < n; ++k) {
    Index least = k;  // every warp finds it for itself
    const auto consider = [&](Index i) {
      if (w[i] < w[least] || (w[i] == w[least] && i < least)) least = i;
    };
    for (Index i = k + threadIdx.x % warp; i < n; i += warp) consider(i);
    for (int bit = 1; bit < warp; bit *= 2) consider(__shfl_xor_sync(~0U, least, bit));
    if (least == k) continue;
    __syncthreads();
    if (threadIdx.x == 0) {
      const Real kept = w[k];
      w[k] = w[least];
      w[least] = kept;
    }
    for (Index i = threadIdx.x; i < vectors.rows; i += blockDim.x) {
      const T kept = v[i + k * vectors.column_stride];
      v[i + k * vectors.column_stride] = v[i + least * vectors.column_stride];
      v[i + least * vectors.column_stride] = kept;
    }
    __syncthreads();
  }
}

}  // namespace

void order_eigenpairs(const DenseCall& call, cudaStream_t stream) {
  constexpr int threads = 128;
  DenseOperand vectors = call.operands[0];
  if (!call.vectors) vectors.rows = 0;
  const cudaError_t status = visit_floating(call.dtype(), [&]<class T>(T) {
    using Real = std::conditional_t<std::is_same_v<T, float> || std::is_same_v<T, Complex<float>>,
                                    float, double>;
    order_pairs<T, Real><<<call.members, threads, 0, stream>>>(vectors, call.operands[2]);
    return cudaGetLastError();
  });
  check(status, "launching a kernel");
}

}  // namespace einfold::gpu
