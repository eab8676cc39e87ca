#include "device/cpu/table.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "base/table_guard.h"
#include "device/cpu/dense.h"
#include "device/cpu/fibre_product.h"
#include "device/cpu/formula_sweep.h"
#include "device/cpu/host_limits.h"
#include "device/cpu/kernels.h"
#include "device/cpu/modules.h"

namespace einfold::cpu {
namespace {

constexpr Index page_bytes = 4 * KiB;
constexpr Index huge_page_bytes = 2 * MiB;

int count(int* devices) {
  *devices = 1;
  return 0;
}

int describe(int /*ordinal*/, einfold_device_info* info) {
  return guard_table([&] { *info = {"CPU", free_host_memory(), 0, 0, 0, 0, 0, 0, 0, 0}; });
}

int allocate(int /*ordinal*/, Index bytes, void** memory) {
  const Index alignment = bytes >= 2 * huge_page_bytes ? huge_page_bytes : page_bytes;
  if (posix_memalign(memory, alignment, bytes) != 0) return EINFOLD_DEVICE_OUT_OF_MEMORY;
  // The first touch of small pages can cost more than the arithmetic done in them.
  if (alignment == huge_page_bytes) madvise(*memory, round_down(bytes, alignment), MADV_HUGEPAGE);
  return 0;
}

void release(int /*ordinal*/, void* memory) { std::free(memory); }  // NOLINT(*-no-malloc)

// Queues and events have no state; any address that is not null serves as their handle.
int create_stateless(int /*ordinal*/, void** handle) {
  static char token = 0;
  *handle = &token;
  return 0;
}

int copy(void* /*queue*/, const einfold_copy* copy) {
  copy_rows(*copy);
  return 0;
}

int kernel_create(int /*ordinal*/, const einfold_kernel_spec* spec, void** kernel) {
  return guard_table([&] { *kernel = new Routine(make_routine(KernelSpec::from(*spec))); });
}

int kernel_launch(void* /*queue*/, const void* kernel, const einfold_kernel_args* args) {
  return guard_table([&] { (*static_cast<const Routine*>(kernel))(*args); });
}

constexpr einfold_dense_table dense_table{
    .workspace =
        [](int, const einfold_dense_call* call, Index* device_bytes, Index* host_bytes) {
          *host_bytes = 0;
          return guard_table([&] { *device_bytes = dense_workspace(*call); });
        },
    .launch = [](void*,
                 const einfold_dense_call* call) { return guard_table([&] { run_dense(*call); }); },
    .try_pin = [](int, void*, Index) { return 0; },
    .unpin = [](int, void*) {},
};

}  // namespace

const einfold_device_table& table() {
  static constexpr einfold_device_table functions{
      .size = sizeof(einfold_device_table),
      .last_error = last_table_error,
      .count = count,
      .describe = describe,
      .identify = nullptr,
      .allocate = allocate,
      .release = release,
      .allocate_pinned = allocate,
      .release_pinned = release,
      .is_pinned = [](int, const void*, Index) { return 1; },
      .queue_create = create_stateless,
      .queue_destroy = [](void*) {},
      .queue_bind = [](void*, void*) {},
      .queue_synchronize = [](void*) { return 0; },
      .event_create = create_stateless,
      .event_destroy = [](void*) {},
      .event_record = [](void*, void*) { return 0; },
      .event_wait = [](void*, void*) { return 0; },
      .event_synchronize = [](void*) { return 0; },
      .copy = copy,
      .kernel_create = kernel_create,
      .kernel_destroy = [](void* kernel) { delete static_cast<Routine*>(kernel); },
      .kernel_launch = kernel_launch,
      .graphs = nullptr,
      .dense = &dense_table,
      .modules = &module_table,
      .probe = nullptr,
      .arrays = &array_table,
      .copy_peer = nullptr,
      .fibres = &fibre_table,
  };
  return functions;
}

}  // namespace einfold::cpu
