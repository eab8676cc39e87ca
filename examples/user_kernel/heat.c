/* One step of the heat equation on a plate whose edges are insulated. It is built apart from
 * einfold, by any of these, with -I and the folder that holds einfold/tile.h:
 *
 *   cc -O2 -shared -fPIC heat.c -o heat.so
 *   nvcc -x cu -fatbin -arch=native heat.c -o heat.fatbin
 *   hipcc -x hip --genco --offload-arch=gfx90a heat.c -o heat.hsaco */
#include <einfold/tile.h>

/* It reads array 0 with a halo of 1, and writes array 1. */
EINFOLD_KERNEL(diffuse) {
  const double rate = tile.parameters[0].real;
  EINFOLD_FOR_EACH(i) {
    const double* here = EINFOLD_AT(const double, 0, i);
    double flow = 0;
    for (int axis = 0; axis < tile.rank; ++axis) {
      const int64_t index = einfold_tile_index(&tile, axis, i);
      const int64_t step = tile.arrays[0].strides[axis];
      if (index > 0) flow += here[-step] - *here;
      if (index + 1 < tile.whole_shape[axis]) flow += here[step] - *here;
    }
    *EINFOLD_AT(double, 1, i) = *here + (rate * flow);
  }
}
