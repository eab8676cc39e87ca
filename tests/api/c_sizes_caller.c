/* Uses the C ABI as programs do that were compiled against an older or a newer header. */
#include <string.h>

#include "api/c_caller.h"
#include "einfold/decompose.h"

#define CHECK(condition) \
  if (!(condition)) return __LINE__

static const int64_t pair[] = {2, 2};

/* The first release's einfold_tensor. */
struct OldTensor {
  size_t size;
  void* data;
  const int64_t* shape;
  const int64_t* strides;
  int32_t rank, dtype, place, device;
  const char* path;
};

int c_passes_structs_of_other_sizes(void) {
  double a[] = {1, 2};
  double c = 0;
  const struct OldTensor vector = {sizeof vector, a, pair, NULL, 1, EINFOLD_FLOAT64, 0, 0, NULL};
  struct {
    struct OldTensor tensors[2];
    int64_t after[4];
  } old = {{vector, vector}, {-1, -1, -1, -1}};
  struct {
    einfold_tensor known;
    int64_t later;
  } newer = {{.size = sizeof newer, .data = &c, .dtype = EINFOLD_FLOAT64}, 0};
  einfold_tensor* operands = (einfold_tensor*)old.tensors;
  einfold_tensor* last = (einfold_tensor*)&old.tensors[1];
  CHECK(einfold_einsum(NULL, "i,i", 2, operands, &newer.known) == EINFOLD_OK && c == 5);
  newer.later = 1;
  CHECK(einfold_einsum(NULL, "i,i", 2, operands, &newer.known) == EINFOLD_ERROR_VALUE);
  CHECK(strstr(einfold_last_error(), "newer library") != NULL);

  einfold_plan* plan = NULL;
  CHECK(einfold_plan_create(NULL, "i,j", 2, operands, NULL, &plan) == EINFOLD_OK);
  CHECK(einfold_plan_result(plan, last) == EINFOLD_OK);
  CHECK(old.tensors[1].rank == 2 && old.tensors[1].size == sizeof vector);
  einfold_plan_destroy(plan);
  CHECK(einfold_einsum_describe(NULL, "i->", 1, operands, last) == EINFOLD_OK);
  CHECK(old.tensors[1].rank == 0 && old.after[0] == -1 && old.after[1] == -1 && old.after[2] == -1);
  return 0;
}

/* With no user data, there is no memory. */
static int lend_factor(void* user_data, int32_t factor, einfold_tensor* tensor) {
  if (user_data == NULL) return 1;
  tensor->data = (double*)user_data + (2 * (size_t)factor);
  return 0;
}

int c_decomposes_into_its_own_memory(void) {
  double a[] = {3, 0, 0, 4};
  double factors[6] = {0};
  const int64_t one = 1;
  const einfold_tensor matrix = {
      .size = sizeof matrix, .data = a, .shape = pair, .rank = 2, .dtype = EINFOLD_FLOAT64};
  const einfold_decomposition how = {.size = sizeof how, .max_extent = &one};
  einfold_decompose_info info = {.size = sizeof info};
  CHECK(einfold_decompose(NULL, "ij->ix,xj", 1, &matrix, &how, lend_factor, factors, &info, NULL) ==
        EINFOLD_OK);
  CHECK(info.full_extent == 2 && info.reduced_extent == 1);
  CHECK(info.discarded_weight > 0.3599 && info.discarded_weight < 0.3601);
  const double largest = factors[1] * factors[2] * factors[5];
  CHECK(largest > 3.999 && largest < 4.001);
  CHECK(einfold_decompose(NULL, "ij->ix,xj", 1, &matrix, &how, lend_factor, NULL, NULL, NULL) ==
        EINFOLD_ERROR_BUDGET);
  int64_t needed = 0;
  einfold_last_budget(&needed, NULL);
  CHECK(needed == 16);
  return 0;
}
