/* The C ABI. Functions return an einfold_status and never abort; einfold_last_error() has the text.
 */
#ifndef EINFOLD_EINFOLD_H
#define EINFOLD_EINFOLD_H

/* NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>

#define EINFOLD_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum einfold_status {
  EINFOLD_OK = 0,
  EINFOLD_ERROR_INTERNAL = 1,
  EINFOLD_ERROR_VALUE = 2,
  EINFOLD_ERROR_BUDGET = 3,
  EINFOLD_ERROR_SETUP = 4,
  EINFOLD_ERROR_NUMERICAL = 5,
  EINFOLD_ERROR_TYPE = 6,
  EINFOLD_ERROR_INTERRUPTED = 7,
  EINFOLD_ERROR_STORE = 8 /* a function of an einfold_store has failed */
} einfold_status;

typedef enum einfold_dtype {
  EINFOLD_BOOL = 0,
  EINFOLD_INT8 = 1,
  EINFOLD_INT16 = 2,
  EINFOLD_INT32 = 3,
  EINFOLD_INT64 = 4,
  EINFOLD_UINT8 = 5,
  EINFOLD_UINT16 = 6,
  EINFOLD_UINT32 = 7,
  EINFOLD_UINT64 = 8,
  EINFOLD_FLOAT16 = 9,
  EINFOLD_BFLOAT16 = 10,
  EINFOLD_FLOAT32 = 11,
  EINFOLD_FLOAT64 = 12,
  EINFOLD_COMPLEX64 = 13,
  EINFOLD_COMPLEX128 = 14
} einfold_dtype;

typedef enum einfold_place {
  EINFOLD_HOST = 0,
  EINFOLD_FILE = 1,
  EINFOLD_CUDA = 2,
  EINFOLD_SIM = 3,
  EINFOLD_HIP = 4
} einfold_place;

/* The caller's own reader and writer of a tensor: see docs/stores.md. Start from zeros and set
 * `size` to sizeof(einfold_store). It is copied, but `user_data` must outlive any plan that has it.
 *
 * The functions get one box at a time, on the thread that called einfold. `origin` and `extents`
 * have a number for each axis, and `data` has the box's elements in C order. They return 0, or else
 * the call ends with EINFOLD_ERROR_STORE. */
typedef struct einfold_store {
  size_t size;
  int (*read)(void* user_data, const int64_t* origin, const int64_t* extents, void* data);
  int (*write)(void* user_data, const int64_t* origin, const int64_t* extents, const void* data);
  void* user_data;
  const int64_t* chunks; /* NULL, or the shape of the pieces that it unpacks as a whole */
  const char* identity;  /* NULL, or a text that is equal for stores that may share elements */
} einfold_store;

/* A view of the caller's data. Start from zeros and set `size` to sizeof(einfold_tensor). */
typedef struct einfold_tensor {
  size_t size;
  void* data;             /* the element at index (0, ..., 0) */
  const int64_t* shape;   /* `rank` extents */
  const int64_t* strides; /* in elements, of any sign; NULL means C order */
  int32_t rank;
  int32_t dtype;    /* an einfold_dtype */
  int32_t place;    /* an einfold_place */
  int32_t device;   /* the ordinal, for a place that is a GPU */
  const char* path; /* for EINFOLD_FILE: supplies all of the above. docs/files.md has the formats */

  /* NULL, or `rank` numbers each: it is this rank's block of a larger tensor, as in ranks.h. */
  const int64_t* whole_shape;
  const int64_t* origin;

  int64_t conjugated; /* not 0: the operand stands for its complex conjugate */

  /* Not NULL: it has the elements. `data`, `strides`, `place` and `path` are then ignored. */
  const einfold_store* store;

  /* NULL, or its groups of interchangeable axes, such as "0,1;2,3" or "s8": see structure.h. */
  const char* symmetry;
  /* Not NULL: it has the distinct elements, and only `shape`, `rank`, `symmetry` and `conjugated`
   * are read here. */
  const struct einfold_tensor* packed;

  /* Not NULL: it lists the entries (sparse.h). The same fields are ignored as with `store`. */
  const struct einfold_sparse* sparse;
} einfold_tensor;

typedef struct einfold_scalar {
  double real, imag;
} einfold_scalar;

/* How one call runs. Start from zeros and set `size` to sizeof(einfold_control). */
typedef struct einfold_control {
  size_t size;

  /* A cudaStream_t; cudaStreamLegacy for the default one. The work is ordered in it, and may still
   * be running on return. With NULL, the result is complete on return. */
  void* stream;

  /* out = alpha * result + beta * out. NULL means 1 and 0. With a beta of 0, `out` is not read. */
  const einfold_scalar* alpha;
  const einfold_scalar* beta;

  /* Polled on the calling thread during long work. Not 0 gives EINFOLD_ERROR_INTERRUPTED. */
  int (*should_stop)(void* user_data);
  void* user_data;
} einfold_control;

typedef struct einfold_context einfold_context;
typedef struct einfold_plan einfold_plan;

EINFOLD_API const char* einfold_version(void);

/* These describe the calling thread's latest failure or run, and stay valid until its next one. */
EINFOLD_API const char* einfold_last_error(void);
EINFOLD_API const char* einfold_last_report(void); /* JSON; NULL before the first run */

/* The bytes needed and available at the calling thread's latest EINFOLD_ERROR_BUDGET, or 0. */
EINFOLD_API void einfold_last_budget(int64_t* needed, int64_t* available);

/* A context holds options. Wherever one is asked for, NULL means the defaults. */
EINFOLD_API einfold_status einfold_context_create(einfold_context** context);
EINFOLD_API einfold_status einfold_context_set(einfold_context* context, const char* option,
                                               const char* value);
EINFOLD_API void einfold_context_destroy(einfold_context* context);

/* Returns when the result is complete. */
EINFOLD_API einfold_status einfold_einsum(const einfold_context* context, const char* subscripts,
                                          size_t operand_count, const einfold_tensor* operands,
                                          const einfold_tensor* out);

/* Wherever a control is asked for, NULL means the defaults. */
EINFOLD_API einfold_status einfold_einsum_with(const einfold_context* context,
                                               const char* subscripts, size_t operand_count,
                                               const einfold_tensor* operands,
                                               const einfold_tensor* out,
                                               const einfold_control* control);

/* Fills in the result's type, shape and place, without planning. Set `size` first. Its arrays stay
 * valid until the calling thread next asks for a description. */
EINFOLD_API einfold_status einfold_einsum_describe(const einfold_context* context,
                                                   const char* subscripts, size_t operand_count,
                                                   const einfold_tensor* operands,
                                                   einfold_tensor* result);

/* Plans for the shapes, types, strides and places given; `data` may be NULL. Without `out`, the
 * result is in C order, on the GPU of the operands if they have one. */
EINFOLD_API einfold_status einfold_plan_create(const einfold_context* context,
                                               const char* subscripts, size_t operand_count,
                                               const einfold_tensor* operands,
                                               const einfold_tensor* out, einfold_plan** plan);

/* Fills in the result's description, whose arrays live as long as the plan. Set `size` first. */
EINFOLD_API einfold_status einfold_plan_result(const einfold_plan* plan, einfold_tensor* result);

/* The planned figures as JSON, and as text for people. Both live as long as the plan. */
EINFOLD_API const char* einfold_plan_report(const einfold_plan* plan);
EINFOLD_API const char* einfold_plan_text(const einfold_plan* plan);

/* Runs on data laid out as planned; pointers for files are ignored. With a `stream` (a
 * cudaStream_t or hipStream_t; 1, which is cudaStreamLegacy, for the default one) the work is
 * ordered in that stream and may still be running on return. With NULL, the result is complete on
 * return. The report of a run of up to 10^5 flops on the CPU has no "seconds": the clock would cost
 * too much of it. */
EINFOLD_API einfold_status einfold_plan_run(const einfold_plan* plan, const void* const* operands,
                                            void* out, void* stream);

/* The operands must have the planned shapes. Other types, strides or places keep the plan's tree,
 * and are planned anew the first time. */
EINFOLD_API einfold_status einfold_plan_run_with(const einfold_plan* plan, size_t operand_count,
                                                 const einfold_tensor* operands,
                                                 const einfold_tensor* out,
                                                 const einfold_control* control);
EINFOLD_API void einfold_plan_destroy(einfold_plan* plan);

/* Frees the memory that is kept between calls. */
EINFOLD_API void einfold_release_memory(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */

#endif
