/* Symmetric and packed tensors in C. The fields `symmetry` and `packed` of an einfold_tensor make
 * one, and docs/structure.md has the layouts. */
#ifndef EINFOLD_STRUCTURE_H
#define EINFOLD_STRUCTURE_H

#include "einfold/einfold.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The symmetry that follows for the result, as the field `symmetry` takes it, and "" for none. The
 * text stays valid until the calling thread calls this again. */
EINFOLD_API einfold_status einfold_einsum_symmetry(const char* subscripts, size_t operand_count,
                                                   const einfold_tensor* operands,
                                                   const char** symmetry);

#ifdef __cplusplus
}
#endif

#endif
