// What the portable kernels share: the elements of a view, and sums through shared memory.
#pragma once

#include <algorithm>

#include "gpu/portable/kernels.h"
#include "gpu/wide_math.cuh"

namespace einfold::gpu::portable {

using namespace wide;

// One member of a matrix.
template <class T>
struct Elements {
  T* data;
  Index row_stride, column_stride;
  bool conjugated;

  __device__ Elements(const Matrix& matrix, Index member)
      : data(static_cast<T*>(matrix.data) + member * matrix.member_stride),
        row_stride(matrix.row_stride),
        column_stride(matrix.column_stride),
        conjugated(matrix.conjugated) {}

  __device__ T& at(Index i, Index j) const { return data[i * row_stride + j * column_stride]; }
  __device__ Wide<T> operator()(Index i, Index j) const {
    const Wide<T> value = widen(at(i, j));
    return conjugated ? conj(value) : value;
  }
  __device__ void set(Index i, Index j, Wide<T> value) const { at(i, j) = narrow<T>(value); }
};

// By way of a divisor near 1, whose square can neither overflow nor vanish.
__device__ inline double quotient(double a, double b) { return a / b; }
__device__ inline Pair quotient(Pair a, Pair b) {
  const double size = fmax(fabs(b.re), fabs(b.im));
  const Pair unit(b.re / size, b.im / size);
  const Pair product = a * ((1 / squared(unit)) * conj(unit));
  return {product.re / size, product.im / size};
}

// Joins the parts of each `lanes` adjacent threads, a power of two, at the first one's place in
// `room`. All of a block's threads call it, and meet again before `room` is next used.
template <class V, class Join>
__device__ void join_groups(V part, unsigned lanes, V* room, const Join& join) {
  const unsigned thread = threadIdx.x;
  room[thread] = part;
  __syncthreads();
  for (unsigned half = lanes / 2; half > 0; half /= 2) {
    if ((thread & (lanes - 1)) < half) room[thread] = join(room[thread], room[thread + half]);
    __syncthreads();
  }
}

template <class W>
__device__ void sum_groups(W part, unsigned lanes, W* room) {
  join_groups(part, lanes, room, [](W a, W b) { return a + b; });
}

// AMD's grids have fewer than 2^32 threads, so blocks take their tasks in turns.
inline unsigned grid_for(Index tasks) {
  return static_cast<unsigned>(std::min(tasks, Index{1} << 20));
}

// Calls `launch` with a value of the type.
template <class Launch>
void launch_as(DType dtype, const Launch& launch) {
  const auto checked = [&](auto value) {
    launch(value);
    return cudaGetLastError();
  };
  check(visit_floating(dtype, checked), "launching a kernel");
}

}  // namespace einfold::gpu::portable
