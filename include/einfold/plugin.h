/* The table through which the core drives one kind of device. It is internal to a build of einfold:
 * not installed, and free to change. Functions that return int give 0 on success. */
#ifndef EINFOLD_PLUGIN_H
#define EINFOLD_PLUGIN_H

/* NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this is C. */
#include "einfold/einfold.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { EINFOLD_DEVICE_FAILED = 1, EINFOLD_DEVICE_OUT_OF_MEMORY = 2 };

typedef struct einfold_device_info {
  char model[128];
  int64_t free_bytes;
  int64_t total_bytes;
  double float32_flops; /* per second */
  double float64_flops;
  double memory_bandwidth;    /* bytes read plus written, per second */
  int32_t is_hopper;          /* the kind of GPU to which the kernels' models were fitted */
  int32_t shares_host_memory; /* its memory counts among the host's free memory too */
  double link_bandwidth;      /* bytes a second to or from the host; 0 if unknown */
  double peer_bandwidth;      /* the same for a peer; 0 if that is the same link */
} einfold_device_info;

/* What a GPU is called by every process of its node, whatever ordinal each gives it. */
typedef struct einfold_device_identity {
  char uuid[48];
  char bus_id[32]; /* on the PCI bus, or empty */
} einfold_device_identity;

/* One label of a kernel: its extent, and its stride in elements in each tensor, 0 where absent. */
typedef struct einfold_axis {
  int64_t extent, a, b, c;
} einfold_axis;

typedef enum einfold_operation {
  EINFOLD_ZERO,    /* c = 0 */
  EINFOLD_CONVERT, /* c = a, in c's type */
  EINFOLD_SUM,     /* c = a, summed over the axes that c lacks */
  EINFOLD_PRODUCT, /* c = a * b, summed over the axes that c lacks */

  EINFOLD_CONJUGATE, /* c = conj(a), in c's type; a may be c */

  /* c = alpha * a + beta * c, computed in a's type. `b` is the host address of these two
   * einfold_scalars, which are read before the launch returns. A beta of 0 does not read c. */
  EINFOLD_UPDATE
} einfold_operation;

typedef struct einfold_kernel_spec {
  einfold_operation operation;
  einfold_dtype input_type;
  einfold_dtype output_type;
  int32_t allow_tf32;
  int32_t threads;
  int32_t axis_count;
  const einfold_axis* axes;
  int64_t workspace_bytes; /* any amount will do, 0 too; more may be faster */
} einfold_kernel_spec;

typedef struct einfold_kernel_args {
  const void* a;
  const void* b;
  void* c;
  void* workspace;
  int32_t accumulate; /* add to c; for sums, products, and widening to double precision */
} einfold_kernel_args;

/* Rows of bytes between a device and pinned host memory. */
typedef struct einfold_copy {
  void* target;
  const void* source;
  int64_t row_bytes, rows, target_pitch, source_pitch;
  int32_t to_device;
} einfold_copy;

/* One launch in a graph. It waits for the steps in `earlier` alone, which come before it. */
typedef struct einfold_graph_step {
  const void* kernel;
  einfold_kernel_args args;
  const int* earlier;
  int32_t earlier_count;
} einfold_graph_step;

/* A graph runs many launches for the price of one. It may be destroyed once launched. */
typedef struct einfold_graph_table {
  int (*create)(void* queue, const einfold_graph_step* steps, int count, void** graph);
  int (*launch)(void* queue, void* graph);
  void (*destroy)(void* graph);
} einfold_graph_table;

/* BLAS, LAPACK and their helpers. src/base/dense.h defines the call and lists the routines. */
typedef struct einfold_dense_call einfold_dense_call;
typedef struct einfold_dense_table {
  /* Reads no addresses. */
  int (*workspace)(int ordinal, const einfold_dense_call* call, int64_t* device_bytes,
                   int64_t* host_bytes);
  int (*launch)(void* queue, const einfold_dense_call* call);

  /* Pins host memory where it is. It may decline, and then returns 0 and not 1. */
  int (*try_pin)(int ordinal, void* memory, int64_t bytes);
  void (*unpin)(int ordinal, void* memory);
} einfold_dense_table;

/* Users' compiled kernels. src/base/module_table.h defines it. */
typedef struct einfold_module_table einfold_module_table;

/* For the doctor and for traces. src/base/probe_table.h defines it. */
typedef struct einfold_probe_table einfold_probe_table;

/* Fused elementwise work and reductions. src/base/formula.h defines it. */
typedef struct einfold_array_table einfold_array_table;

/* Products that follow the fibres of a sparse tensor. src/base/fibres.h defines it. */
typedef struct einfold_fibre_table einfold_fibre_table;

typedef struct einfold_device_table {
  size_t size;
  const char* (*last_error)(void); /* of the calling thread */

  int (*count)(int* devices);
  int (*describe)(int ordinal, einfold_device_info* info);
  int (*identify)(int ordinal, einfold_device_identity* identity); /* takes none of its memory */

  int (*allocate)(int ordinal, int64_t bytes, void** memory);
  void (*release)(int ordinal, void* memory);
  int (*allocate_pinned)(int ordinal, int64_t bytes, void** memory);
  void (*release_pinned)(int ordinal, void* memory);
  int (*is_pinned)(int ordinal, const void* memory, int64_t bytes); /* 1 or 0 */

  /* A queue runs its work in order. Any thread may add copies and events to it. */
  int (*queue_create)(int ordinal, void** queue);
  void (*queue_destroy)(void* queue);
  void (*queue_bind)(void* queue, void* stream); /* the caller's stream; NULL for its own */
  int (*queue_synchronize)(void* queue);

  /* A wait is for the event's latest record at the time of the call. */
  int (*event_create)(int ordinal, void** event);
  void (*event_destroy)(void* event);
  int (*event_record)(void* event, void* queue);
  int (*event_wait)(void* event, void* queue);
  int (*event_synchronize)(void* event);

  int (*copy)(void* queue, const einfold_copy* copy);

  /* A kernel is immutable and holds no device memory. It may be destroyed once launched. */
  int (*kernel_create)(int ordinal, const einfold_kernel_spec* spec, void** kernel);
  void (*kernel_destroy)(void* kernel);
  int (*kernel_launch)(void* queue, const void* kernel, const einfold_kernel_args* args);

  const einfold_graph_table* graphs; /* NULL if the device has none */
  const einfold_dense_table* dense;
  const einfold_module_table* modules;
  const einfold_probe_table* probe; /* NULL for the CPU */
  const einfold_array_table* arrays;

  /* As `copy`, with the memory of GPU `peer` for the host's. NULL for the CPU. The probe's
   * can_access_peer must allow it, unless `peer` is the queue's own GPU. */
  int (*copy_peer)(void* queue, const einfold_copy* copy, int peer);

  const einfold_fibre_table* fibres;
} einfold_device_table;

/* The one symbol that a device plug-in exports. */
EINFOLD_API const einfold_device_table* einfold_device_plugin(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */

#endif
