/* A sparse operand: the coordinates and values of its entries. See docs/structure.md. */
#ifndef EINFOLD_SPARSE_H
#define EINFOLD_SPARSE_H

/* NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this is C. */
#include "einfold/einfold.h"

/* For the `sparse` of an einfold_tensor, which gives the type and the shape.
 *
 * Start from zeros and set `size` to sizeof(einfold_sparse). It is copied, with the list `indices`.
 * The numbers stay in the caller's memory, and each run reads them. Entries may come in any
 * order, and those with the same indices add up. */
typedef struct einfold_sparse {
  size_t size;
  int64_t count;              /* of the entries */
  const void* values;         /* `count` elements of the tensor's type */
  const void* const* indices; /* for each axis, `count` integers */
  int32_t index_dtype;        /* their einfold_dtype */
  int32_t first_index;        /* 0, or 1 */

  /* Not NULL: the entries are grouped along the first axis whose `indices` are NULL, as in CSR and
   * CSC. These extent + 1 integers say where each group starts, and where the last one ends. They
   * have `index_dtype`, and count from `first_index`. */
  const void* starts;

  /* Where the numbers are: an einfold_place, and a GPU's ordinal. The list `indices` itself is
   * always on the host. */
  int32_t place;
  int32_t device;
} einfold_sparse;
/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */

#endif
