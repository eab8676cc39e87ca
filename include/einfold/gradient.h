/* The C ABI for the value of a contraction and its gradients. See docs/gradients.md. */
#ifndef EINFOLD_GRADIENT_H
#define EINFOLD_GRADIENT_H

/* NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this is C. */
#include "einfold/einfold.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Start from zeros and set `size` to sizeof(einfold_derivatives). A gradient is the derivative of
 * sum(cotangent * result) by an operand's data, with no conjugate taken. A real tensor gets the
 * real part, and one that is marked `conjugated` gets the conjugate. */
typedef struct einfold_derivatives {
  size_t size;
  const einfold_tensor* cotangent; /* NULL stands for 1, if the result has one element */
  const einfold_tensor* value;     /* where the result goes, or NULL */
  size_t gradient_count;
  const einfold_tensor* gradients;

  /* For each operand, its place in `gradients`, or -1 for none. Operands with the same place get
   * one summed gradient. NULL means that gradient i is that of operand i. */
  const int32_t* gradient_of;
} einfold_derivatives;

/* In both, the control takes no alpha or beta. */
EINFOLD_API einfold_status einfold_value_and_grad(const einfold_context* context,
                                                  const char* subscripts, size_t operand_count,
                                                  const einfold_tensor* operands,
                                                  const einfold_derivatives* derivatives,
                                                  const einfold_control* control);
EINFOLD_API einfold_status einfold_plan_value_and_grad(const einfold_plan* plan,
                                                       size_t operand_count,
                                                       const einfold_tensor* operands,
                                                       const einfold_derivatives* derivatives,
                                                       const einfold_control* control);

/* Leaves what the gradients would cost in einfold_last_report(). `gradient_of` may be NULL. */
EINFOLD_API einfold_status einfold_plan_estimate_gradients(const einfold_plan* plan,
                                                           const int32_t* gradient_of);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */

#endif
