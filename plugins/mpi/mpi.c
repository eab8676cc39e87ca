/* The MPI plug-in. It is one C file, so that any site's mpicc builds it: see docs/clusters.md. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#if defined(OPEN_MPI) && OPEN_MPI
#include <mpi-ext.h>
#endif

#include "einfold/mpi_plugin.h"

/* NOLINTBEGIN(readability-identifier-naming, performance-no-int-to-ptr, *-mpi.MPI-Checker) */
typedef union {
  einfold_mpi_handle bits;
  MPI_Comm comm;
  MPI_Request request;
} Handle;

static _Thread_local char error_text[MPI_MAX_ERROR_STRING + 100];
static void (*on_ending)(void);
static void (*on_freed)(void*);
static int attachment_key = MPI_KEYVAL_INVALID;
static MPI_Op narrow_sum;

static int refuse(const char* reason) {
  (void)snprintf(error_text, sizeof error_text, "%s", reason);
  return 1;
}

static int failed(int code, const char* call) {
  if (code == MPI_SUCCESS) return 0;
  char reason[MPI_MAX_ERROR_STRING] = "";
  int length = 0;
  if (MPI_Error_string(code, reason, &length) != MPI_SUCCESS) reason[0] = '\0';
  (void)snprintf(error_text, sizeof error_text, "%.*s gave error %d: %s", (int)strcspn(call, "("),
                 call, code, reason);
  return 1;
}
#define FAILED(call) failed(call, #call)

static MPI_Comm comm_of(einfold_mpi_handle bits) { return (Handle){.bits = bits}.comm; }

static MPI_Comm callers_comm(int64_t handle) {
  if (handle == EINFOLD_MPI_WORLD) return MPI_COMM_WORLD;
#if defined(MPI_ABI_VERSION) && MPI_ABI_VERSION > 0
  return MPI_Comm_fromint((int)handle);
#else
  return MPI_Comm_f2c((MPI_Fint)handle);
#endif
}

static const char* last_error(void) { return error_text; }

static const char* version(void) {
  static char text[MPI_MAX_LIBRARY_VERSION_STRING];
  int length = 0;
  return MPI_Get_library_version(text, &length) == MPI_SUCCESS ? text : "";
}

/* MPI_Finalize deletes the attributes of MPI_COMM_SELF first, while MPI still works. */
static int deleted(MPI_Comm comm, int key, void* value, void* state) {
  (void)comm;
  (void)state;
  if (key == attachment_key) {
    on_freed(value);
  } else {
    on_ending();
  }
  return MPI_SUCCESS;
}

/* Open MPI's own sums of 8 and 16 bits saturate where it has AVX, and NumPy's wrap around. */
/* NOLINTNEXTLINE(readability-non-const-parameter): the signature is MPI's. */
static void add_narrow(void* terms, void* sums, int* count, MPI_Datatype* type) {
  const int length = *count;
  if (*type == MPI_UINT8_T) {
    for (int i = 0; i < length; ++i) ((uint8_t*)sums)[i] += ((const uint8_t*)terms)[i];
  } else {
    for (int i = 0; i < length; ++i) ((uint16_t*)sums)[i] += ((const uint16_t*)terms)[i];
  }
}

static int start(void (*ending)(void), int* started_here, int* world_size) {
  int initialized = 0;
  int finalized = 0;
  int level = 0;
  int ending_key = MPI_KEYVAL_INVALID;
  if (FAILED(MPI_Initialized(&initialized)) || FAILED(MPI_Finalized(&finalized))) return 1;
  if (finalized) return refuse("the program has called MPI_Finalize");
  *started_here = !initialized;
  on_ending = ending;
  return (!initialized && FAILED(MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level))) ||
         FAILED(MPI_Comm_size(MPI_COMM_WORLD, world_size)) ||
         FAILED(MPI_Op_create(add_narrow, 1, &narrow_sum)) ||
         FAILED(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, deleted, &attachment_key, NULL)) ||
         FAILED(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, deleted, &ending_key, NULL)) ||
         FAILED(MPI_Comm_set_attr(MPI_COMM_SELF, ending_key, NULL));
}

static int finalize(void) {
  int finalized = 0;
  return FAILED(MPI_Finalized(&finalized)) || (!finalized && FAILED(MPI_Finalize()));
}

static int threads(einfold_mpi_threads* level, int* is_main) {
  int initialized = 0;
  int finalized = 0;
  int provided = MPI_THREAD_MULTIPLE;
  if (FAILED(MPI_Initialized(&initialized)) || FAILED(MPI_Finalized(&finalized))) return 1;
  if (initialized && !finalized &&
      (FAILED(MPI_Query_thread(&provided)) || FAILED(MPI_Is_thread_main(is_main)))) {
    return 1;
  }
  *level = (provided >= MPI_THREAD_FUNNELED) + (provided >= MPI_THREAD_SERIALIZED) +
           (provided >= MPI_THREAD_MULTIPLE);
  return 0;
}

#if defined(MPIX_CUDA_AWARE_SUPPORT) || defined(MPIX_GPU_SUPPORT_CUDA)
/* An extension is no part of an ABI, so the library that is loaded may lack it. */
#pragma weak MPIX_Query_cuda_support
static int claims_cuda(void) {
  return MPIX_Query_cuda_support != NULL && MPIX_Query_cuda_support() == 1;
}
#else
static int claims_cuda(void) { return 0; }
#endif

/* MPI reports a bad handle to the handler of MPI_COMM_WORLD or _SELF, which by default aborts. */
static int check_callers(MPI_Comm comm) {
  const MPI_Comm judges[2] = {MPI_COMM_WORLD, MPI_COMM_SELF};
  MPI_Errhandler handlers[2];
  int is_inter = 0;
  if (comm == MPI_COMM_NULL) return refuse("it is MPI_COMM_NULL");
  for (int i = 0; i < 2; ++i) {
    if (FAILED(MPI_Comm_get_errhandler(judges[i], &handlers[i])) ||
        FAILED(MPI_Comm_set_errhandler(judges[i], MPI_ERRORS_RETURN))) {
      return 1;
    }
  }
  const int is_valid = MPI_Comm_test_inter(comm, &is_inter) == MPI_SUCCESS;
  for (int i = 0; i < 2; ++i) {
    if (FAILED(MPI_Comm_set_errhandler(judges[i], handlers[i])) ||
        FAILED(MPI_Errhandler_free(&handlers[i]))) {
      return 1;
    }
  }
  if (!is_valid) return refuse("MPI knows no such communicator");
  return is_inter ? refuse("it is an intercommunicator") : 0;
}

static int find_attached(int64_t callers, void** attached) {
  int found = 0;
  if ((callers != EINFOLD_MPI_WORLD && check_callers(callers_comm(callers))) ||
      FAILED(MPI_Comm_get_attr(callers_comm(callers), attachment_key, (void*)attached, &found))) {
    return 1;
  }
  if (!found) *attached = NULL;
  return 0;
}

static int attach(int64_t callers, void* attached, void (*freed)(void*)) {
  on_freed = freed;
  return FAILED(MPI_Comm_set_attr(callers_comm(callers), attachment_key, attached));
}

static int duplicate(int64_t callers, einfold_mpi_handle* comm, int* rank, int* size) {
  Handle own = {0};
  if (FAILED(MPI_Comm_dup(callers_comm(callers), &own.comm))) return 1;
  *comm = own.bits;
  return FAILED(MPI_Comm_set_errhandler(own.comm, MPI_ERRORS_RETURN)) ||
         FAILED(MPI_Comm_rank(own.comm, rank)) || FAILED(MPI_Comm_size(own.comm, size));
}

static int release(einfold_mpi_handle comm) {
  Handle own = {.bits = comm};
  return FAILED(MPI_Comm_free(&own.comm));
}

static int reduce(einfold_mpi_handle comm, void* data, int count, einfold_mpi_reduction reduction,
                  einfold_mpi_handle* request) {
  const MPI_Datatype types[] = {MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T,
                                MPI_FLOAT,   MPI_DOUBLE,   MPI_UINT8_T,  MPI_INT64_T};
  MPI_Op operation = reduction <= EINFOLD_MPI_SUM_16 ? narrow_sum : MPI_SUM;
  if (reduction == EINFOLD_MPI_OR_8) operation = MPI_BOR;
  if (reduction == EINFOLD_MPI_MAX_INT64) operation = MPI_MAX;
  Handle made = {0};
  const int status = FAILED(MPI_Iallreduce(MPI_IN_PLACE, data, count, types[reduction], operation,
                                           comm_of(comm), &made.request));
  *request = made.bits;
  return status;
}

static int broadcast(einfold_mpi_handle comm, void* data, int bytes, int root,
                     einfold_mpi_handle* request) {
  Handle made = {0};
  const int status = FAILED(MPI_Ibcast(data, bytes, MPI_BYTE, root, comm_of(comm), &made.request));
  *request = made.bits;
  return status;
}

static int gather(einfold_mpi_handle comm, void* data, int bytes_each,
                  einfold_mpi_handle* request) {
  Handle made = {0};
  const int status = FAILED(MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, data, bytes_each, MPI_BYTE,
                                           comm_of(comm), &made.request));
  *request = made.bits;
  return status;
}

static int send_to(einfold_mpi_handle comm, const void* data, int bytes, int peer, int tag,
                   einfold_mpi_handle* request) {
  Handle made = {0};
  const int status =
      FAILED(MPI_Isend(data, bytes, MPI_BYTE, peer, tag, comm_of(comm), &made.request));
  *request = made.bits;
  return status;
}

static int receive_from(einfold_mpi_handle comm, void* data, int bytes, int peer, int tag,
                        einfold_mpi_handle* request) {
  Handle made = {0};
  const int status =
      FAILED(MPI_Irecv(data, bytes, MPI_BYTE, peer, tag, comm_of(comm), &made.request));
  *request = made.bits;
  return status;
}

static int test(einfold_mpi_handle request, int* done) {
  Handle own = {.bits = request};
  return FAILED(MPI_Test(&own.request, done, MPI_STATUS_IGNORE));
}

static int probe(einfold_mpi_handle comm, int tag, int* found) {
  return FAILED(MPI_Iprobe(MPI_ANY_SOURCE, tag, comm_of(comm), found, MPI_STATUS_IGNORE));
}
/* NOLINTEND(readability-identifier-naming, performance-no-int-to-ptr, *-mpi.MPI-Checker) */

const einfold_mpi_table* einfold_mpi_plugin(void) {
  static const einfold_mpi_table table = {.size = sizeof(einfold_mpi_table),
                                          .last_error = last_error,
                                          .version = version,
                                          .start = start,
                                          .finalize = finalize,
                                          .claims_cuda = claims_cuda,
                                          .find_attached = find_attached,
                                          .attach = attach,
                                          .duplicate = duplicate,
                                          .release = release,
                                          .reduce = reduce,
                                          .broadcast = broadcast,
                                          .gather = gather,
                                          .send = send_to,
                                          .receive = receive_from,
                                          .test = test,
                                          .probe = probe,
                                          .threads = threads};
  return &table;
}
