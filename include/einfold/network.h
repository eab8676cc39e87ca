/* The C ABI for saved plans and network files. */
#ifndef EINFOLD_NETWORK_H
#define EINFOLD_NETWORK_H

#include "einfold/einfold.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Writes the plan's network, tree and slices as JSON. */
EINFOLD_API einfold_status einfold_plan_save(const einfold_plan* plan, const char* path);

/* As einfold_plan_create(), with such a file in place of the subscripts. The operands must have its
 * shapes. For a network file that has no tree, one is searched for. */
EINFOLD_API einfold_status einfold_plan_load(const einfold_context* context, const char* path,
                                             size_t operand_count, const einfold_tensor* operands,
                                             const einfold_tensor* out, einfold_plan** plan);

#ifdef __cplusplus
}
#endif

#endif
