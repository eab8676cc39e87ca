#include <string.h>

#include "api/c_caller.h"
#include "einfold/gradient.h"

#define CHECK(condition) \
  if (!(condition)) return __LINE__

static einfold_tensor complex_vector(double* data, const int64_t* shape, int32_t rank) {
  einfold_tensor tensor = {
      .size = sizeof tensor, .shape = shape, .rank = rank, .dtype = EINFOLD_COMPLEX128};
  tensor.data = data;
  return tensor;
}

/* sum of conj(x) * w * x. Its gradient by x is w * conj(x) + conj(w * x), and by w it is |x|^2. */
int c_sums_the_gradients_of_an_operand_and_its_conjugate(void) {
  const int64_t shape[] = {2};
  double x[] = {1, 2, 3, -1};
  double w[] = {2, 1, -1, 0};
  double dx[4];
  double dw[4];
  double total[2];
  einfold_tensor operands[] = {complex_vector(x, shape, 1), complex_vector(w, shape, 1),
                               complex_vector(x, shape, 1)};
  const einfold_tensor gradients[] = {complex_vector(dx, shape, 1), complex_vector(dw, shape, 1)};
  const einfold_tensor value = complex_vector(total, NULL, 0);
  int32_t gradient_of[] = {0, 1, 0};
  const einfold_derivatives derivatives = {sizeof derivatives, NULL,       &value, 2,
                                           gradients,          gradient_of};
  einfold_plan* plan = NULL;
  operands[0].conjugated = 1;
  CHECK(einfold_plan_create(NULL, "i,i,i->", 3, operands, NULL, &plan) == EINFOLD_OK);
  for (int planned = 0; planned < 2; ++planned) {
    memset(dx, 0, sizeof dx);
    memset(dw, 0, sizeof dw);
    CHECK((planned ? einfold_plan_value_and_grad(plan, 3, operands, &derivatives, NULL)
                   : einfold_value_and_grad(NULL, "i,i,i->", 3, operands, &derivatives, NULL)) ==
          EINFOLD_OK);
    CHECK(total[0] == 0 && total[1] == 5);
    CHECK(dx[0] == 4 && dx[1] == -8 && dx[2] == -6 && dx[3] == -2);
    CHECK(dw[0] == 5 && dw[1] == 0 && dw[2] == 10 && dw[3] == 0);
  }
  CHECK(einfold_plan_estimate_gradients(plan, gradient_of) == EINFOLD_OK);
  CHECK(strstr(einfold_last_report(), "\"recomputed_steps\": 0") != NULL);
  gradient_of[1] = 2;
  CHECK(einfold_plan_value_and_grad(plan, 3, operands, &derivatives, NULL) == EINFOLD_ERROR_VALUE);
  CHECK(einfold_plan_value_and_grad(plan, 3, operands, NULL, NULL) == EINFOLD_ERROR_VALUE);
  einfold_plan_destroy(plan);
  return 0;
}
