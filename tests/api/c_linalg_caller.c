/* Uses the factorizations of the C ABI from C. */
#include <string.h>

#include "api/c_caller.h"
#include "einfold/linalg.h"

#define CHECK(condition) \
  if (!(condition)) return __LINE__

static const int64_t square[] = {2, 2};

static int power_of(void* user_data, size_t count, const double* w, einfold_scalar* values) {
  const int power = *(const int*)user_data;
  for (size_t i = 0; i < count; ++i) values[i].real = power == 2 ? w[i] * w[i] : 0;
  return power != 2;
}

static int c_applies_its_own_function(void) {
  double a[] = {2, 1, 1, 2};
  double b[] = {1, 0};
  double x[2] = {0};
  double w[2] = {0};
  int power = 2;
  const einfold_tensor vector = {
      .size = sizeof vector, .shape = square, .rank = 1, .dtype = EINFOLD_FLOAT64};
  einfold_tensor tensors[] = {vector, vector, vector, vector};
  einfold_linalg_problem problem = {.size = sizeof problem, .operation = EINFOLD_EIGH_APPLY};
  tensors[0].rank = 2;
  tensors[0].data = a;
  tensors[1].data = b;
  tensors[2].data = x;
  tensors[3].data = w;
  CHECK(einfold_linalg_run(NULL, &problem, 2, tensors, 2, tensors + 2) == EINFOLD_ERROR_VALUE);
  problem.function = power_of;
  problem.user_data = &power;
  CHECK(einfold_linalg_run(NULL, &problem, 2, tensors, 2, tensors + 2) == EINFOLD_OK);
  CHECK(((x[0] - 5) * (x[0] - 5)) + ((x[1] - 4) * (x[1] - 4)) < 1e-24);
  power = 3;
  CHECK(einfold_linalg_run(NULL, &problem, 2, tensors, 2, tensors + 2) == EINFOLD_ERROR_VALUE);
  return 0;
}

int c_factors_and_gets_a_status(void) {
  double a[] = {4, 2, 2, 10};
  double l[4] = {0};
  int32_t status = 7;
  einfold_tensor operand = {
      .size = sizeof operand, .shape = square, .rank = 2, .dtype = EINFOLD_FLOAT64};
  einfold_tensor results[] = {operand, {.size = sizeof operand, .dtype = EINFOLD_INT32}};
  einfold_linalg_problem problem = {.size = sizeof problem, .operation = EINFOLD_CHOLESKY};
  CHECK(einfold_linalg_dry_run(NULL, &problem, 1, &operand, 0, NULL) == EINFOLD_OK);
  CHECK(strstr(einfold_last_report(), "\"peak_host_bytes\"") != NULL);
  CHECK(einfold_linalg_run(NULL, &problem, 1, &operand, 1, results) == EINFOLD_ERROR_VALUE);

  operand.data = a;
  results[0].data = l;
  results[1].data = &status;
  CHECK(einfold_linalg_run(NULL, &problem, 1, &operand, 1, results) == EINFOLD_OK);
  CHECK(l[0] == 2 && l[1] == 0 && l[2] == 1 && l[3] == 3);
  a[3] = 1;
  CHECK(einfold_linalg_run(NULL, &problem, 1, &operand, 1, results) == EINFOLD_ERROR_NUMERICAL);
  problem.with_status = 1;
  CHECK(einfold_linalg_run(NULL, &problem, 1, &operand, 2, results) == EINFOLD_OK);
  CHECK(status == 2 && l[0] != l[0]);

  CHECK(einfold_linalg_run(NULL, NULL, 1, &operand, 2, results) == EINFOLD_ERROR_VALUE);
  CHECK(einfold_linalg_run(NULL, &problem, 1, &operand, 1, results) == EINFOLD_ERROR_VALUE);
  problem.full = 1;
  CHECK(einfold_linalg_run(NULL, &problem, 1, &operand, 2, results) == EINFOLD_ERROR_VALUE);
  CHECK(strstr(einfold_last_error(), "cholesky takes no 'full'") != NULL);
  problem.operation = 256;
  CHECK(einfold_linalg_run(NULL, &problem, 1, &operand, 2, results) == EINFOLD_ERROR_VALUE);
  return c_applies_its_own_function();
}
