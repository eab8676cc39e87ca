// The device table of NVIDIA's or AMD's GPUs.
#include <memory>
#include <mutex>
#include <set>

#include "gpu/dense.h"
#include "gpu/entry.h"
#include "gpu/fibres.h"
#include "gpu/modules.h"
#include "gpu/portable/dense.h"
#include "gpu/probe.h"
#include "gpu/sweep.h"
#ifdef EINFOLD_NVIDIA
#include "gpu/nvidia/graphs.h"
#endif

namespace einfold::gpu {
namespace {

// cudaMemcpy2D takes no larger pitch.
constexpr Index max_pitch = (Index{1} << 31) - 1;

int describe(int ordinal, einfold_device_info* info) {
  return on_device(ordinal, [&] {
    *info = current_model();
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    check(cudaMemGetInfo(&free_bytes, &total_bytes), "cudaMemGetInfo");
    info->free_bytes = static_cast<Index>(free_bytes);
    info->total_bytes = static_cast<Index>(total_bytes);
  });
}

// It makes no device current, which would take memory on GPUs that other ranks are to use.
int identify(int ordinal, einfold_device_identity* identity) {
  return guard_table([&] {
    *identity = {};
    std::string uuid;
    for (const char byte : uuid_bytes(ordinal)) {
      for (const unsigned shift : {4U, 0U}) {
        uuid += "0123456789abcdef"[(static_cast<unsigned char>(byte) >> shift) & 15U];
      }
    }
    uuid.copy(std::data(identity->uuid), sizeof identity->uuid - 1);
    check(cudaDeviceGetPCIBusId(std::data(identity->bus_id), sizeof identity->bus_id, ordinal),
          "cudaDeviceGetPCIBusId");
  });
}

int is_pinned(int ordinal, const void* memory, Index bytes) {
  bool both_ends = false;
  on_device(ordinal, [&] {
    both_ends =
        is_pinned_at(memory) && is_pinned_at(static_cast<const std::byte*>(memory) + bytes - 1);
  });
  return both_ends ? 1 : 0;
}

// The stream is a blocking one, so its work comes after what the caller put in the default stream.
int queue_create(int ordinal, void** handle) {
  return on_device(ordinal, [&] {
    auto queue = std::make_unique<Queue>();
    queue->ordinal = ordinal;
    check(cudaStreamCreate(&queue->own), "cudaStreamCreate");
    queue->stream = queue->own;
    *handle = queue.release();
  });
}

void queue_destroy(void* handle) {
  on_device(queue_of(handle).ordinal, [&] {
    const std::unique_ptr<Queue> queue(&queue_of(handle));
    cudaStreamDestroy(queue->own);
#ifdef EINFOLD_NVIDIA
    if (queue->for_capture != nullptr) cudaStreamDestroy(queue->for_capture);
#endif
  });
}

void queue_bind(void* handle, void* stream) {
  Queue& queue = queue_of(handle);
  queue.stream = stream == nullptr ? queue.own : stream_from(stream);
}

int event_create(int ordinal, void** handle) {
  return on_device(ordinal, [&] {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreate");
    *handle = event;
  });
}

int copy_rows(void* handle, const einfold_copy* rows, cudaMemcpyKind kind) {
  return in_queue(handle, "cudaMemcpyAsync", [&](cudaStream_t stream) {
    if (rows->rows > 1 && rows->target_pitch <= max_pitch && rows->source_pitch <= max_pitch) {
      return cudaMemcpy2DAsync(rows->target, rows->target_pitch, rows->source, rows->source_pitch,
                               rows->row_bytes, rows->rows, kind, stream);
    }
    cudaError_t status = cudaSuccess;
    for (Index row = 0; row < rows->rows && status == cudaSuccess; ++row) {
      status =
          cudaMemcpyAsync(static_cast<std::byte*>(rows->target) + (row * rows->target_pitch),
                          static_cast<const std::byte*>(rows->source) + (row * rows->source_pitch),
                          rows->row_bytes, kind, stream);
    }
    return status;
  });
}

int copy(void* handle, const einfold_copy* rows) {
  return copy_rows(handle, rows,
                   rows->to_device != 0 ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost);
}

// A failure is no fault: access may be on already, and without it the driver stages the copies.
void enable_peer_access(int ordinal, int peer) {
  static std::mutex mutex;
  static std::set<std::pair<int, int>> tried;
  const std::scoped_lock lock(mutex);
  if (ordinal == peer || !tried.emplace(ordinal, peer).second) return;
  on_device(ordinal, [&] {
    if (cudaDeviceEnablePeerAccess(peer, 0) != cudaSuccess) (void)cudaGetLastError();
  });
}

// Addresses are unified, so they tell the runtime which GPU each end is on.
int copy_peer(void* handle, const einfold_copy* rows, int peer) {
  enable_peer_access(queue_of(handle).ordinal, peer);
  return copy_rows(handle, rows, cudaMemcpyDefault);
}

int kernel_launch(void* handle, const void* kernel, const einfold_kernel_args* args) {
  Queue& queue = queue_of(handle);
  return on_device(queue.ordinal, [&] { (*static_cast<const Launcher*>(kernel))(queue, *args); });
}

int try_pin(int ordinal, void* memory, Index bytes) {
  // Less is staged as quickly, and is likely to share its pages with the caller's other data.
  constexpr Index least_bytes = 64 * MiB;
  const auto pin = [&] {
    check(cudaHostRegister(memory, bytes, cudaHostRegisterPortable), "cudaHostRegister");
  };
  return bytes >= least_bytes && on_device(ordinal, pin) == 0 ? 1 : 0;
}

DenseWorkspace workspace_of([[maybe_unused]] int ordinal, const DenseCall& call) {
#ifdef EINFOLD_NVIDIA
  if (!is_portable(own_place)) return dense_workspace(ordinal, call);
#endif
  return portable::dense_workspace(call);
}

void launch_dense(Queue& queue, const DenseCall& call) {
#ifdef EINFOLD_NVIDIA
  if (!is_portable(own_place)) return run_dense(queue, call);
#endif
  portable::run_dense(queue, call);
}

// HIP's graphs are not known to save time.
#ifdef EINFOLD_NVIDIA
constexpr const einfold_graph_table* graphs = &graph_table;
#else
constexpr const einfold_graph_table* graphs = nullptr;
#endif

constexpr einfold_dense_table dense{
    .workspace =
        [](int ordinal, const einfold_dense_call* call, Index* device_bytes, Index* host_bytes) {
          return on_device(ordinal, [&] {
            const DenseWorkspace size = workspace_of(ordinal, *call);
            *device_bytes = size.device_bytes;
            *host_bytes = size.host_bytes;
          });
        },
    .launch =
        [](void* queue, const einfold_dense_call* call) {
          return on_device(queue_of(queue).ordinal, [&] { launch_dense(queue_of(queue), *call); });
        },
    .try_pin = try_pin,
    .unpin = [](int ordinal,
                void* memory) { on_device(ordinal, [&] { cudaHostUnregister(memory); }); },
};

constexpr einfold_array_table arrays{
    .launch =
        [](void* queue, const formula::Sweep* sweep) {
          return in_queue(queue, "the array kernel",
                          [&](cudaStream_t stream) { return launch(*sweep, stream); });
        },
};

cudaEvent_t event_of(void* handle) { return static_cast<cudaEvent_t>(handle); }

constexpr einfold_device_table table{
    .size = sizeof(einfold_device_table),
    .last_error = last_table_error,
    .count = [](int* devices) { return guard_table([&] { *devices = count_devices(); }); },
    .describe = describe,
    .identify = identify,
    .allocate =
        [](int ordinal, Index bytes, void** memory) {
          return on_device(ordinal, [&] { check(cudaMalloc(memory, bytes), "cudaMalloc"); });
        },
    .release = [](int ordinal, void* memory) { on_device(ordinal, [&] { cudaFree(memory); }); },
    .allocate_pinned =
        [](int ordinal, Index bytes, void** memory) {
          return on_device(ordinal, [&] {
            check(cudaHostAlloc(memory, bytes, cudaHostAllocPortable), "cudaHostAlloc");
          });
        },
    .release_pinned = [](int ordinal,
                         void* memory) { on_device(ordinal, [&] { cudaFreeHost(memory); }); },
    .is_pinned = is_pinned,
    .queue_create = queue_create,
    .queue_destroy = queue_destroy,
    .queue_bind = queue_bind,
    .queue_synchronize =
        [](void* queue) { return in_queue(queue, "cudaStreamSynchronize", cudaStreamSynchronize); },
    .event_create = event_create,
    .event_destroy = [](void* event) { on_any_device([&] { cudaEventDestroy(event_of(event)); }); },
    .event_record =
        [](void* event, void* queue) {
          return in_queue(queue, "cudaEventRecord", [&](cudaStream_t stream) {
            return cudaEventRecord(event_of(event), stream);
          });
        },
    .event_wait =
        [](void* event, void* queue) {
          return in_queue(queue, "cudaStreamWaitEvent", [&](cudaStream_t stream) {
            return cudaStreamWaitEvent(stream, event_of(event), 0);
          });
        },
    .event_synchronize =
        [](void* event) {
          return on_any_device(
              [&] { check(cudaEventSynchronize(event_of(event)), "cudaEventSynchronize"); });
        },
    .copy = copy,
    .kernel_create =
        [](int ordinal, const einfold_kernel_spec* spec, void** kernel) {
          return on_device(ordinal,
                           [&] { *kernel = new Launcher(make_launcher(KernelSpec::from(*spec))); });
        },
    .kernel_destroy = [](void* kernel) { delete static_cast<Launcher*>(kernel); },
    .kernel_launch = kernel_launch,
    .graphs = graphs,
    .dense = &dense,
    .modules = &module_table,
    .probe = &probe_table,
    .arrays = &arrays,
    .copy_peer = copy_peer,
    .fibres = &fibre_table,
};

}  // namespace
}  // namespace einfold::gpu

const einfold_device_table* einfold_device_plugin() { return &einfold::gpu::table; }
