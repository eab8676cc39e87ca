/* Dense factorizations of any size, in the C ABI. */
#ifndef EINFOLD_LINALG_H
#define EINFOLD_LINALG_H

/* NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this is C. */
#include "einfold/einfold.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Operands, then results, with the shapes of their last dimensions. `a` is m x n, and k is
 * min(m, n). `count` is k, or the size of the subset. Any dimensions before those are a batch. */
typedef enum einfold_linalg_operation {
  EINFOLD_EIGH = 0,     /* a, and perhaps b (n, n) -> w (count), v (n, count) */
  EINFOLD_EIGVALSH = 1, /* a, and perhaps b (n, n) -> w (count) */
  EINFOLD_SVD = 2,      /* a -> u (m, count), s (count), vh (count, n) */
  EINFOLD_SVDVALS = 3,  /* a -> s (count) */
  EINFOLD_QR = 4,       /* a -> q (m, k), r (k, n) */
  EINFOLD_QR_R = 5,     /* a -> r (k, n) */
  EINFOLD_CHOLESKY = 6, /* a -> l (n, n) */
  EINFOLD_SOLVE = 7,    /* a, b (n, p) -> x (n, p) */
  EINFOLD_LSTSQ = 8,    /* a, b (m, p) -> x (n, p), residuals (p), rank (), s (k) */
  EINFOLD_INV = 9,      /* a -> x (n, n) */
  EINFOLD_PINV = 10,    /* a -> x (n, m) */

  EINFOLD_SOLVE_POSITIVE = 11,   /* a, b (n, p) -> x (n, p), for a positive-definite a */
  EINFOLD_SOLVE_TRIANGULAR = 12, /* a, b (n, p) -> x (n, p) */
  EINFOLD_DET = 13,              /* a -> det () */
  EINFOLD_SLOGDET = 14,          /* a -> sign (), logabsdet () */
  EINFOLD_EIGH_APPLY = 15        /* a, b (n, p) -> x (n, p), w (n), where x = f(a) b */
} einfold_linalg_operation;

/* A member's status is 0, or the pivot that failed, counted from 1, or one of these. */
enum { EINFOLD_NOT_FINITE = -1, EINFOLD_NOT_CONVERGED = -2, EINFOLD_FUNCTION_NOT_FINITE = -4 };

/* Sets values[i] to f(w[i]), for all of one matrix's ascending eigenvalues. `values` start as
 * zeros. Any result but 0 fails the call. */
typedef int (*einfold_spectral_function)(void* user_data, size_t count, const double* w,
                                         einfold_scalar* values);

/* Start from zeros and set `size` to sizeof(einfold_linalg_problem). The fields are those of
 * einfold::linalg::Problem in linalg.hpp. */
typedef struct einfold_linalg_problem {
  size_t size;
  int32_t operation; /* an einfold_linalg_operation */
  int32_t upper;
  int32_t full;
  int32_t with_status;
  const int64_t* subset; /* NULL, or the first and the last eigenvalue or singular value wanted */
  const double* rcond;   /* NULL for the default */
  int32_t transpose;     /* 0, 1 for the transpose, or 2 for the adjoint */
  int32_t unit_diagonal;
  einfold_spectral_function function;
  void* user_data;
} einfold_linalg_problem;

/* Returns when the results are complete. */
EINFOLD_API einfold_status einfold_linalg_run(const einfold_context* context,
                                              const einfold_linalg_problem* problem,
                                              size_t operand_count, const einfold_tensor* operands,
                                              size_t result_count, const einfold_tensor* results);

/* The same, after the earlier work in the control's stream. It takes no alpha or beta. */
EINFOLD_API einfold_status
einfold_linalg_run_with(const einfold_context* context, const einfold_linalg_problem* problem,
                        size_t operand_count, const einfold_tensor* operands, size_t result_count,
                        const einfold_tensor* results, const einfold_control* control);

/* Fills in the results' types, shapes and best strides, as einfold_einsum_describe() does.
 * `result_count` holds the room in `results` before the call, and their number after it. */
EINFOLD_API einfold_status einfold_linalg_describe(const einfold_context* context,
                                                   const einfold_linalg_problem* problem,
                                                   size_t operand_count,
                                                   const einfold_tensor* operands,
                                                   size_t* result_count, einfold_tensor* results);

/* Leaves what a run would cost in einfold_last_report(). `data` may be NULL, and with no
 * results it assumes the best layouts, beside the operands. */
EINFOLD_API einfold_status einfold_linalg_dry_run(
    const einfold_context* context, const einfold_linalg_problem* problem, size_t operand_count,
    const einfold_tensor* operands, size_t result_count, const einfold_tensor* results);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */

#endif
