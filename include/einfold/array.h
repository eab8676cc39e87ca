/* Arrays that stay within einfold's budgets between calls: on the GPUs, in host memory or in a
 * scratch file. They are those of array.hpp and of docs/arrays.md, and follow NumPy's rules for
 * types and broadcasting.
 *
 * An array never changes. Work is put off until a value is needed, and an array that is destroyed
 * before then may never be stored. An error in that work is returned by the call that needs it. */
#ifndef EINFOLD_ARRAY_H
#define EINFOLD_ARRAY_H

#include "einfold/einfold.h"

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */
#ifdef __cplusplus
extern "C" {
#endif

typedef struct einfold_array einfold_array;

/* Copies a tensor from memory, a file or a store. */
EINFOLD_API einfold_status einfold_array_create(const einfold_context* context,
                                                const einfold_tensor* source,
                                                einfold_array** array);

/* Fills in the type and the shape, which lives as long as the array. Set `size` first. */
EINFOLD_API einfold_status einfold_array_describe(const einfold_array* array,
                                                  einfold_tensor* description);

/* Copies the elements to memory or a store of the same shape, or to a .npy file. A control of an
 * array's call gives only should_stop. */
EINFOLD_API einfold_status einfold_array_read(const einfold_context* context,
                                              const einfold_array* array,
                                              const einfold_tensor* target,
                                              const einfold_control* control);

/* An elementwise function by its name in NumPy, such as "add", "exp" or "where". */
EINFOLD_API einfold_status einfold_array_apply(const einfold_context* context, const char* function,
                                               size_t operand_count,
                                               const einfold_array* const* operands,
                                               einfold_array** result);

/* "sum", "prod", "min", "max", "all", "any", "argmin", "argmax" or "mean". The listed axes stay,
 * with the extent 1. With NULL for `axes`, all are reduced and none stays. */
EINFOLD_API einfold_status einfold_array_reduce(const einfold_context* context,
                                                const char* reduction, const einfold_array* array,
                                                size_t axis_count, const int32_t* axes,
                                                einfold_array** result);

EINFOLD_API einfold_status einfold_array_einsum(const einfold_context* context,
                                                const char* subscripts, size_t operand_count,
                                                const einfold_array* const* operands,
                                                const einfold_control* control,
                                                einfold_array** result);

/* Arrays that were computed from it stay valid. */
EINFOLD_API void einfold_array_destroy(einfold_array* array);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
