/* A C program with its own MPI, which test_ranks.py builds and runs. Its argument is the sim
 * plug-in, through which it keeps blocks on a simulated GPU. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#include "einfold/plugin.h"
#include "einfold/ranks.h"

enum { ROWS = 20, COLUMNS = 30 };

static void require(int holds, const char* what) {
  if (holds) return;
  (void)fprintf(stderr, "%s: %s\n", what, einfold_last_error());
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static double element(int64_t row, int64_t column) { return (double)(((row * 7) + column) % 5); }

/* out = 2 * transpose(a) + 3 * out, both in blocks of rows. */
static void transpose(const einfold_context* context, const einfold_device_table* sim, int rank,
                      int size) {
  const int64_t shapes[2][2] = {{ROWS, (int64_t)COLUMNS * size}, {COLUMNS, (int64_t)ROWS * size}};
  const int64_t wholes[2][2] = {{shapes[1][1], shapes[0][1]}, {shapes[0][1], shapes[1][1]}};
  const int64_t origins[2][2] = {{(int64_t)ROWS * rank, 0}, {(int64_t)COLUMNS * rank, 0}};
  const int64_t count = shapes[0][0] * shapes[0][1];
  einfold_tensor tensors[2];
  for (int i = 0; i < 2; ++i) {
    tensors[i] = (einfold_tensor){.size = sizeof(einfold_tensor),
                                  .shape = shapes[i],
                                  .rank = 2,
                                  .dtype = EINFOLD_FLOAT64,
                                  .place = EINFOLD_SIM,
                                  .whole_shape = wholes[i],
                                  .origin = origins[i]};
    require(sim->allocate(0, count * 8, &tensors[i].data) == 0, "allocate");
    for (int64_t at = 0; at < count; ++at) {
      ((double*)tensors[i].data)[at] =
          element(origins[i][0] + (at / shapes[i][1]), at % shapes[i][1]);
    }
  }
  const einfold_scalar alpha = {2, 0};
  const einfold_scalar beta = {3, 0};
  const einfold_control control = {.size = sizeof control, .alpha = &alpha, .beta = &beta};
  require(einfold_einsum_with(context, "ij->ji", 1, tensors, &tensors[1], &control) == EINFOLD_OK,
          "einsum");
  for (int64_t at = 0; at < count; ++at) {
    const int64_t first = origins[1][0] + (at / shapes[1][1]);
    const int64_t second = at % shapes[1][1];
    const double expected = (2 * element(second, first)) + (3 * element(first, second));
    require(((double*)tensors[1].data)[at] == expected, "the result");
  }
  if (rank == 0) puts(einfold_last_report());

  tensors[0].dtype = rank == 1 ? 99 : EINFOLD_FLOAT64;
  require(einfold_einsum(context, "ij->ji", 1, tensors, &tensors[1]) == EINFOLD_ERROR_TYPE &&
              strstr(einfold_last_error(), "rank 1 of 2") != NULL,
          "a bad argument on one rank");
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const einfold_device_table* (*entry)(void) = NULL;
  *(void**)&entry = dlsym(dlopen(argv[1], RTLD_NOW), "einfold_device_plugin");
  int rank = 0;
  MPI_Comm pair = MPI_COMM_NULL;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_split(MPI_COMM_WORLD, rank / 2, rank, &pair);
  einfold_context* context = NULL;
  require(einfold_context_create(&context) == EINFOLD_OK &&
              einfold_context_set_comm(context, MPI_Comm_c2f(pair)) == EINFOLD_OK,
          "the context");
  transpose(context, entry(), rank % 2, 2);
  einfold_context_destroy(context);
  MPI_Comm_free(&pair);
  return MPI_Finalize();
}
