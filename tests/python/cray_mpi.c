/* Linked with MPICH, it stands in for Cray's: it has that name, and with MPICH_GPU_SUPPORT_ENABLED
 * it aborts unless a GPU transport layer was loaded before it. With TRANSPORT, it is that layer. */
#ifdef TRANSPORT
const char mpix_gtl_name[] = TRANSPORT;
#else
#include <stdio.h>
#include <stdlib.h>

int PMPI_Init_thread(int* count, char*** words, int required, int* provided);
extern const char mpix_gtl_name[] __attribute__((weak));

int MPI_Get_library_version(char* text, int* length) {
  *length = sprintf(text, "MPI VERSION    : CRAY MPICH version 8.1.28 (%s with %s)\n", COMPILER,
                    mpix_gtl_name != NULL ? mpix_gtl_name : "nothing");
  return 0;
}

int MPI_Init_thread(int* count, char*** words, int required, int* provided) {
  const char* wanted = getenv("MPICH_GPU_SUPPORT_ENABLED");
  if (wanted != NULL && *wanted == '1' && mpix_gtl_name == NULL) abort();
  return PMPI_Init_thread(count, words, required, provided);
}
#endif
