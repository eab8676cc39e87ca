/* The C ABI for splitting a tensor into two that share one new label, as in "lpqr->lpx,xqr". */
#ifndef EINFOLD_DECOMPOSE_H
#define EINFOLD_DECOMPOSE_H

/* NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this is C. */
#include "einfold/einfold.h"

#ifdef __cplusplus
extern "C" {
#endif

/* EINFOLD_VALUES is not asked for after a QR, or if `partition` folds the values into a factor. */
typedef enum einfold_factor {
  EINFOLD_LEFT = 0,
  EINFOLD_VALUES = 1,
  EINFOLD_RIGHT = 2
} einfold_factor;

/* Start from zeros and set `size` to sizeof(einfold_decomposition). The fields are those of
 * einfold::Decomposition in decompose.hpp, and NULL leaves one out. */
typedef struct einfold_decomposition {
  size_t size;
  const char* method;
  const int64_t* max_extent;
  double abs_cutoff;
  double rel_cutoff;
  double discarded_weight_cutoff;
  const char* normalization;
  const char* partition;
  const int64_t* iterations;
  int32_t contracts;
  int32_t column_major;
} einfold_decomposition;

/* Set `size` to sizeof(einfold_decompose_info) before the call. */
typedef struct einfold_decompose_info {
  size_t size;
  int64_t full_extent;     /* of the new label, before truncation */
  int64_t reduced_extent;  /* and after it */
  double discarded_weight; /* the share of the squared singular values that was dropped */
} einfold_decompose_info;

/* Gets a factor's description, with the best strides, and sets its `data`. It may also point
 * `strides` at others that outlive its return, or set it to NULL. It returns 0, or else the call
 * ends with EINFOLD_ERROR_BUDGET. The memory stays the caller's, also after a failure. */
typedef int (*einfold_allocate_factor)(void* user_data, int32_t factor, einfold_tensor* tensor);

/* Returns when the factors are complete. `info` may be NULL. The control takes no alpha or beta. */
EINFOLD_API einfold_status einfold_decompose(const einfold_context* context, const char* subscripts,
                                             size_t operand_count, const einfold_tensor* operands,
                                             const einfold_decomposition* how,
                                             einfold_allocate_factor allocate, void* user_data,
                                             einfold_decompose_info* info,
                                             const einfold_control* control);

/* Leaves what a QR or an SVD would cost in einfold_last_report(). `data` may be NULL. */
EINFOLD_API einfold_status einfold_decompose_dry_run(const einfold_context* context,
                                                     const char* subscripts,
                                                     const einfold_tensor* operand,
                                                     const einfold_decomposition* how);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */

#endif
