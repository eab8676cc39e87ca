/* The table through which the core uses one MPI. It is internal to a build of einfold, and free to
 * change. Functions that return int give 0 on success. */
#ifndef EINFOLD_MPI_PLUGIN_H
#define EINFOLD_MPI_PLUGIN_H

/* NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The caller's communicators go by integers: of MPI_Comm_c2f, or in the standard ABI of _toint. */
#define EINFOLD_MPI_WORLD INT64_MIN

/* Holds an MPI_Comm or an MPI_Request, whatever those are. */
typedef uint64_t einfold_mpi_handle;

/* Unsigned sums wrap, and so serve signed integers too. */
typedef enum einfold_mpi_reduction {
  EINFOLD_MPI_SUM_8,
  EINFOLD_MPI_SUM_16,
  EINFOLD_MPI_SUM_32,
  EINFOLD_MPI_SUM_64,
  EINFOLD_MPI_SUM_FLOAT,
  EINFOLD_MPI_SUM_DOUBLE,
  EINFOLD_MPI_OR_8,
  EINFOLD_MPI_MAX_INT64
} einfold_mpi_reduction;

/* MPI's levels of thread support, whose own values differ among the ABIs. */
typedef enum einfold_mpi_threads {
  EINFOLD_MPI_SINGLE,
  EINFOLD_MPI_FUNNELED,
  EINFOLD_MPI_SERIALIZED,
  EINFOLD_MPI_MULTIPLE
} einfold_mpi_threads;

typedef struct einfold_mpi_table {
  size_t size;
  const char* (*last_error)(void); /* of the calling thread */
  const char* (*version)(void);    /* of the library */

  /* Initializes MPI unless the program has. `ending` is called as MPI is finalized, by anyone. */
  int (*start)(void (*ending)(void), int* started_here, int* world_size);
  int (*finalize)(void);    /* unless the program has */
  int (*claims_cuda)(void); /* 1 if it says that it takes addresses on NVIDIA GPUs */

  /* A pointer that is kept with the caller's communicator, and given to `freed` when that goes. */
  int (*find_attached)(int64_t callers, void** attached);
  int (*attach)(int64_t callers, void* attached, void (*freed)(void*));

  /* A communicator of our own with the same ranks, whose errors are returned. */
  int (*duplicate)(int64_t callers, einfold_mpi_handle* comm, int* rank, int* size);
  int (*release)(einfold_mpi_handle comm);

  /* Each of these starts a request. The first three work in place. */
  int (*reduce)(einfold_mpi_handle comm, void* data, int count, einfold_mpi_reduction reduction,
                einfold_mpi_handle* request);
  int (*broadcast)(einfold_mpi_handle comm, void* data, int bytes, int root,
                   einfold_mpi_handle* request);
  int (*gather)(einfold_mpi_handle comm, void* data, int bytes_each, einfold_mpi_handle* request);
  int (*send)(einfold_mpi_handle comm, const void* data, int bytes, int peer, int tag,
              einfold_mpi_handle* request);
  int (*receive)(einfold_mpi_handle comm, void* data, int bytes, int peer, int tag,
                 einfold_mpi_handle* request);

  int (*test)(einfold_mpi_handle request, int* done); /* a request that is done is gone */
  int (*probe)(einfold_mpi_handle comm, int tag, int* found);

  /* The level that MPI provides, and whether the calling thread initialized it. Before that, and
   * after MPI is finalized, it gives EINFOLD_MPI_MULTIPLE. */
  int (*threads)(einfold_mpi_threads* level, int* is_main);
} einfold_mpi_table;

/* The one symbol that the plug-in exports. */
__attribute__((visibility("default"))) const einfold_mpi_table* einfold_mpi_plugin(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */

#endif
