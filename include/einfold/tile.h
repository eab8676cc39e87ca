/* What a user's kernel is given: one tile of its arrays. This header needs no other of einfold's,
 * and a module links with nothing. One source serves cc, c++, nvcc and hipcc:
 *
 *   EINFOLD_KERNEL(scale) {
 *     EINFOLD_FOR_EACH(i) *EINFOLD_AT(float, 0, i) *= tile.parameters[0].real;
 *   }
 *
 * The layout of these structs is fixed, so a module outlives a release of einfold.
 * docs/user-kernels.md has the rest. */
#ifndef EINFOLD_TILE_H
#define EINFOLD_TILE_H

/* NOLINTBEGIN: this is C. */
#include <stdint.h>
#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif

enum { EINFOLD_TILE_AXES = 8, EINFOLD_TILE_ARRAYS = 16, EINFOLD_TILE_PARAMETERS = 16 };

typedef struct einfold_tile_array {
  void* data;                         /* its element at the tile's origin, in the device's memory */
  int64_t strides[EINFOLD_TILE_AXES]; /* in elements, of any sign; 0 where it is broadcast */
  int64_t halo[EINFOLD_TILE_AXES];    /* what may be read around the tile, inside whole_shape */
  int32_t dtype;                      /* an einfold_dtype */
  int32_t is_written;
} einfold_tile_array;

/* A number in both forms. A real one is rounded towards zero, or is 0 if that does not fit. */
typedef struct einfold_tile_parameter {
  double real;
  int64_t integer;
} einfold_tile_parameter;

typedef struct einfold_tile {
  int32_t rank;
  int32_t device; /* the GPU's ordinal, or -1 on the CPU */
  int32_t array_count;
  int32_t parameter_count;
  int64_t size;                      /* the product of `shape` */
  int64_t origin[EINFOLD_TILE_AXES]; /* in the whole arrays, across all ranks */
  int64_t shape[EINFOLD_TILE_AXES];
  int64_t whole_shape[EINFOLD_TILE_AXES];
  einfold_tile_array arrays[EINFOLD_TILE_ARRAYS];
  einfold_tile_parameter parameters[EINFOLD_TILE_PARAMETERS];
} einfold_tile;

/* EINFOLD_KERNEL(name) heads a kernel, whose one argument is called `tile`. In it,
 * EINFOLD_FOR_EACH(i) loops over this thread's positions, which number the tile in C order. */
#if defined(__CUDACC__) || defined(__HIP__)
#define EINFOLD_TILE_FUNCTION static inline __host__ __device__
#ifdef __grid_constant__
#define EINFOLD_KERNEL(name) \
  extern "C" __global__ void name(const __grid_constant__ einfold_tile tile)
#else
#define EINFOLD_KERNEL(name) extern "C" __global__ void name(const einfold_tile tile)
#endif
#define EINFOLD_FOR_EACH(i)                                                       \
  for (int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; i < tile.size; \
       i += (int64_t)gridDim.x * blockDim.x)
#else
#define EINFOLD_TILE_FUNCTION static inline
#ifdef __cplusplus
#define EINFOLD_KERNEL(name) \
  extern "C" __attribute__((visibility("default"))) void name(const einfold_tile tile)
#else
#define EINFOLD_KERNEL(name) \
  __attribute__((visibility("default"))) void name(const einfold_tile tile)
#endif
#define EINFOLD_FOR_EACH(i) for (int64_t i = 0; i < tile.size; ++i)
#endif

/* The address of an array's element at a position. Its strides lead to the neighbours. */
#define EINFOLD_AT(type, array, i) \
  ((type*)tile.arrays[array].data + einfold_tile_offset(&tile, array, i))

EINFOLD_TILE_FUNCTION int64_t einfold_tile_offset(const einfold_tile* tile, int array,
                                                  int64_t position) {
  const int64_t* strides = tile->arrays[array].strides;
  int64_t offset = 0;
  for (int axis = tile->rank - 1; axis > 0; --axis) {
    offset += position % tile->shape[axis] * strides[axis];
    position /= tile->shape[axis];
  }
  return offset + (position * strides[0]);
}

/* A position's index along one axis of the whole arrays. */
EINFOLD_TILE_FUNCTION int64_t einfold_tile_index(const einfold_tile* tile, int axis,
                                                 int64_t position) {
  for (int inner = tile->rank - 1; inner > axis; --inner) position /= tile->shape[inner];
  return tile->origin[axis] + (position % tile->shape[axis]);
}
/* NOLINTEND */

#endif
