/* Gives the C ABI readers and writers in place of memory. */
#include <string.h>

#include "api/c_caller.h"
#include "einfold/linalg.h"

#define CHECK(condition) \
  if (!(condition)) return __LINE__

enum { order = 120 };

static const int64_t square[] = {order, order};

struct Matrix {
  double values[order][order];
  int64_t largest_box;
  int code; /* what its functions return */
};

static int read_matrix(void* user_data, const int64_t* origin, const int64_t* extents, void* data) {
  struct Matrix* matrix = user_data;
  if (extents[0] * extents[1] > matrix->largest_box) matrix->largest_box = extents[0] * extents[1];
  for (int64_t i = 0; i < extents[0]; ++i) {
    memcpy((double*)data + (i * extents[1]), &matrix->values[origin[0] + i][origin[1]],
           extents[1] * sizeof(double));
  }
  return matrix->code;
}

static int write_matrix(void* user_data, const int64_t* origin, const int64_t* extents,
                        const void* data) {
  struct Matrix* matrix = user_data;
  for (int64_t i = 0; i < extents[0]; ++i) {
    memcpy(&matrix->values[origin[0] + i][origin[1]], (const double*)data + (i * extents[1]),
           extents[1] * sizeof(double));
  }
  return matrix->code;
}

static einfold_store store_of(struct Matrix* matrix) {
  const einfold_store store = {
      .size = sizeof store, .read = read_matrix, .write = write_matrix, .user_data = matrix};
  return store;
}

static einfold_tensor tensor_in(const einfold_store* store) {
  const einfold_tensor tensor = {
      .size = sizeof tensor, .shape = square, .rank = 2, .dtype = EINFOLD_FLOAT64, .store = store};
  return tensor;
}

int c_streams_its_own_stores(void) {
  static struct Matrix a;
  static struct Matrix l;
  for (int i = 0; i < order * order; ++i) a.values[i / order][i % order] = i;
  const int64_t chunks[] = {10, 20};
  einfold_store stores[] = {store_of(&a), store_of(&l)};
  stores[0].chunks = chunks;
  const einfold_tensor tensors[] = {tensor_in(&stores[0]), tensor_in(&stores[1])};
  einfold_context* context = NULL;
  CHECK(einfold_context_create(&context) == EINFOLD_OK);
  CHECK(einfold_context_set(context, "devices", "cpu") == EINFOLD_OK);
  CHECK(einfold_context_set(context, "host-memory", "100KiB") == EINFOLD_OK);

  /* a += a^T, whose output is its operand. */
  const einfold_scalar one = {1, 0};
  const einfold_control adds = {.size = sizeof adds, .beta = &one};
  CHECK(einfold_einsum_with(context, "ij->ji", 1, tensors, tensors, &adds) == EINFOLD_OK);
  einfold_context_destroy(context);
  CHECK(a.largest_box > 0 && a.largest_box < order * order / 4);
  for (int i = 0; i < order * order; ++i) {
    const int row = i / order;
    CHECK(a.values[row][i % order] == (row + (i % order)) * (order + 1));
    a.values[row][i % order] = row == i % order ? 4 : 0;
  }

  const einfold_linalg_problem problem = {.size = sizeof problem, .operation = EINFOLD_CHOLESKY};
  CHECK(einfold_linalg_run(NULL, &problem, 1, &tensors[0], 1, &tensors[1]) == EINFOLD_OK);
  CHECK(l.values[order - 1][order - 1] == 2 && l.values[order - 1][0] == 0);
  return 0;
}

int c_hears_of_a_store_that_fails(void) {
  static struct Matrix a = {.code = 42};
  static struct Matrix b;
  einfold_store stores[] = {store_of(&a), store_of(&b)};
  const einfold_tensor failing = tensor_in(&stores[0]);
  const einfold_tensor sound = tensor_in(&stores[1]);
  CHECK(einfold_einsum(NULL, "ij", 1, &failing, &sound) == EINFOLD_ERROR_STORE);
  CHECK(strstr(einfold_last_error(), "read returned 42") != NULL);
  CHECK(einfold_einsum(NULL, "ij", 1, &sound, &failing) == EINFOLD_ERROR_STORE);
  CHECK(strstr(einfold_last_error(), "write returned 42") != NULL);
  a.code = 0;
  CHECK(einfold_einsum(NULL, "ij", 1, &failing, &sound) == EINFOLD_OK);
  stores[1].write = NULL;
  CHECK(einfold_einsum(NULL, "ij", 1, &failing, &sound) == EINFOLD_ERROR_VALUE);
  stores[0].size = 0;
  CHECK(einfold_einsum(NULL, "ij", 1, &sound, &failing) == EINFOLD_ERROR_VALUE);
  CHECK(strstr(einfold_last_error(), "sizeof(einfold_store)") != NULL);
  return 0;
}
