/* Calls that several MPI ranks make together, in the C ABI.
 *
 * Every rank makes the same call, with a context that has the communicator. A tensor is either
 * whole on every rank, or a file that all can reach, or this rank's block of a larger one: then set
 * its `whole_shape` and `origin`. An error on one rank is returned on all. */
#ifndef EINFOLD_RANKS_H
#define EINFOLD_RANKS_H

/* NOLINTBEGIN(modernize-*, *-vararg, *-avoid-c-arrays, *-array-to-pointer-decay): this is C. */
#include <stdio.h>

#include "einfold/einfold.h"

/* `handle` is MPI_Comm_c2f(comm), which is an integer in every MPI. For all ranks of the job, with
 * no MPI in the program itself, set the option "comm" to "world". */
static inline einfold_status einfold_context_set_comm(einfold_context* context, int handle) {
  char text[16];
  (void)snprintf(text, sizeof text, "%d", handle);
  return einfold_context_set(context, "comm", text);
}
/* NOLINTEND(modernize-*, *-vararg, *-avoid-c-arrays, *-array-to-pointer-decay) */

#endif
