/* Kernels for test_user_kernels.py, which builds them for each kind of device. */
#include <einfold/tile.h>

/* Each element learns where its tile begins, and which device ran it. */
EINFOLD_KERNEL(stamp) {
  EINFOLD_FOR_EACH(i) {
    *EINFOLD_AT(int64_t, 0, i) = tile.origin[0];
    *EINFOLD_AT(int32_t, 1, i) = tile.device;
  }
}

EINFOLD_KERNEL(mix) {
  EINFOLD_FOR_EACH(i) {
    *EINFOLD_AT(int64_t, 2, i) +=
        tile.parameters[0].integer +
        (int64_t)(tile.parameters[1].real * *EINFOLD_AT(float, 0, i) * *EINFOLD_AT(int8_t, 1, i));
  }
}

#ifdef __CUDACC__
/* One block reverses its tile, through shared memory. */
EINFOLD_KERNEL(reverse) {
  extern __shared__ double kept[];
  EINFOLD_FOR_EACH(i) kept[i] = *EINFOLD_AT(double, 0, i);
  __syncthreads();
  EINFOLD_FOR_EACH(i) * EINFOLD_AT(double, 0, i) = kept[tile.size - 1 - i];
}

extern "C" __global__ void plain(double* x, int n) { x[n] = 0; }
#endif

int64_t not_a_function = 1;
