/* Uses the C ABI from C. Each function returns 0, or the line of its first failed check. */
#include "api/c_caller.h"

#include <string.h>

#include "einfold/einfold.h"
#include "einfold/network.h"

#define CHECK(condition) \
  if (!(condition)) return __LINE__

static const int64_t square[] = {2, 2};
static const int64_t transposed[] = {1, 2};

static einfold_tensor matrix(double* data) {
  einfold_tensor tensor = {
      .size = sizeof tensor, .shape = square, .rank = 2, .dtype = EINFOLD_FLOAT64};
  tensor.data = data;
  return tensor;
}

int c_contracts_with_options(void) {
  double a[] = {1, 2, 3, 4};
  double c[4] = {0};
  einfold_tensor operands[] = {matrix(a), matrix(a)};
  const einfold_tensor out = matrix(c);
  einfold_context* context = NULL;
  operands[1].strides = transposed;
  CHECK(einfold_context_create(&context) == EINFOLD_OK);
  CHECK(einfold_context_set(context, "devices", "sim:1") == EINFOLD_OK);
  CHECK(einfold_einsum(context, "ij,jk->ik", 2, operands, &out) == EINFOLD_OK);
  einfold_context_destroy(context);
  CHECK(c[0] == 5 && c[1] == 11 && c[2] == 11 && c[3] == 25);
  CHECK(strstr(einfold_last_report(), "\"sim:0\"") != NULL);
  einfold_release_memory();
  return 0;
}

int c_plans_once_and_runs_often(void) {
  double a[] = {1, 2, 3, 4};
  double c[4] = {0};
  const einfold_tensor described[] = {matrix(NULL), matrix(NULL)};
  const void* operands[] = {a, a};
  einfold_tensor result = {.size = sizeof result};
  einfold_plan* plan = NULL;
  CHECK(einfold_plan_create(NULL, "ij,jk", 2, described, NULL, &plan) == EINFOLD_OK);
  CHECK(einfold_plan_result(plan, &result) == EINFOLD_OK);
  CHECK(result.rank == 2 && result.shape[1] == 2 && result.dtype == EINFOLD_FLOAT64);
  CHECK(strstr(einfold_plan_report(plan), "\"flops\": 16,") != NULL);
  CHECK(einfold_plan_run(plan, operands, c, NULL) == EINFOLD_OK);
  CHECK(c[0] == 7 && c[1] == 10 && c[2] == 15 && c[3] == 22);
  CHECK(einfold_plan_run(plan, operands, a, NULL) == EINFOLD_OK);
  CHECK(a[0] == 7 && a[1] == 10 && a[2] == 15 && a[3] == 22);
  CHECK(einfold_plan_run(plan, operands, NULL, NULL) == EINFOLD_ERROR_VALUE);
  einfold_plan_destroy(plan);
  return 0;
}

int c_saves_and_loads_a_plan(const char* path) {
  double a[] = {1, 2, 3, 4};
  double c[4] = {0};
  const einfold_tensor described[] = {matrix(NULL), matrix(NULL)};
  const void* operands[] = {a, a};
  einfold_context* context = NULL;
  einfold_plan* plan = NULL;
  CHECK(einfold_context_create(&context) == EINFOLD_OK);
  CHECK(einfold_context_set(context, "max-intermediate", "2") == EINFOLD_OK);
  CHECK(einfold_plan_create(context, "ij,jk", 2, described, NULL, &plan) == EINFOLD_OK);
  CHECK(einfold_plan_save(plan, path) == EINFOLD_OK);
  einfold_plan_destroy(plan);
  CHECK(einfold_plan_load(NULL, path, 1, described, NULL, &plan) == EINFOLD_ERROR_VALUE);
  CHECK(einfold_context_set(context, "slices", "0") == EINFOLD_OK);
  CHECK(einfold_plan_load(context, path, 2, described, NULL, &plan) == EINFOLD_OK);
  CHECK(einfold_plan_run(plan, operands, c, NULL) == EINFOLD_OK);
  CHECK(c[0] == 7 && c[3] == 0);
  einfold_plan_destroy(plan);
  einfold_context_destroy(context);
  return 0;
}

int c_gets_errors_as_statuses(void) {
  double a[] = {1, 2, 3, 4};
  double c[4] = {0};
  einfold_tensor operand = matrix(a);
  const einfold_tensor out = matrix(c);
  CHECK(einfold_einsum(NULL, "ijk", 1, &operand, &out) == EINFOLD_ERROR_VALUE);
  CHECK(strstr(einfold_last_error(), "3 labels") != NULL);
  CHECK(einfold_einsum(NULL, NULL, 1, &operand, &out) == EINFOLD_ERROR_VALUE);
  CHECK(einfold_einsum(NULL, "ij", 1, NULL, &out) == EINFOLD_ERROR_VALUE);
  CHECK(einfold_einsum(NULL, "ij", 0, NULL, &out) == EINFOLD_ERROR_VALUE);
  CHECK(einfold_context_set(NULL, "threads", "1") == EINFOLD_ERROR_VALUE);
  operand.data = NULL;
  CHECK(einfold_einsum(NULL, "ij", 1, &operand, &out) == EINFOLD_ERROR_VALUE);
  operand.data = (char*)a + 1;
  CHECK(einfold_einsum(NULL, "ij", 1, &operand, &out) == EINFOLD_ERROR_VALUE);
  operand.dtype = 99;
  CHECK(einfold_einsum(NULL, "ij", 1, &operand, &out) == EINFOLD_ERROR_TYPE);
  operand.size = 0;
  CHECK(einfold_einsum(NULL, "ij", 1, &operand, &out) == EINFOLD_ERROR_VALUE);
  CHECK(strstr(einfold_last_error(), "sizeof") != NULL);
  operand = matrix(a);
  CHECK(einfold_einsum(NULL, "ji", 1, &operand, &out) == EINFOLD_OK && c[1] == 3);
  return 0;
}
