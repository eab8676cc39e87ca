// The device table of the simulated GPUs. Every handle and address is checked against its device.
#include <chrono>

#include "base/errors.h"
#include "base/factors.h"
#include "base/probe_table.h"
#include "base/table_guard.h"
#include "device/cpu/kernels.h"
#include "device/gpu/card.h"
#include "device/gpu/short_floats.h"
#include "sim/dense.h"
#include "sim/fibres.h"
#include "sim/modules.h"
#include "sim/short_floats.h"
#include "sim/simulator.h"
#include "sim/sweep.h"

namespace einfold::sim {
namespace {

using QueueHandle = std::shared_ptr<Queue>;

struct Event {
  int device;
  Mark mark{};
  std::shared_ptr<std::chrono::steady_clock::time_point> reached{};  // if it is timed
};

struct Kernel {
  int device;
  KernelSpec spec;
  std::shared_ptr<const cpu::Routine> routine;
};

constexpr auto simulator = process_wide<Simulator>;

template <class Body>
int locked(const Body& body) {
  const std::scoped_lock lock(simulator().mutex);
  return guard_table(body);
}

template <class Make>
int create(void** handle, const Make& make) {
  return locked([&] {
    simulator().fail_if_due("create");
    *handle = new auto(make());
    ++simulator().handles;
  });
}

template <class Object>
void destroy(void* handle) {
  locked([&] {
    delete static_cast<Object*>(handle);
    --simulator().handles;
  });
}

Queue& queue_on(void* handle, int device, std::string_view what) {
  Queue& queue = **static_cast<QueueHandle*>(handle);
  if (queue.device != device) {
    fail_internal("a queue of sim:", queue.device, " was given ", what, " of sim:", device);
  }
  return queue;
}

Mark end_of(void* handle) {
  const QueueHandle& queue = *static_cast<QueueHandle*>(handle);
  return {queue, queue->issued()};
}

// Adds the work that make(device) returns to the queue. `action` is for EINFOLD_SIM_FAIL.
template <class Make>
int enqueue(void* handle, std::string_view action, const Make& make) {
  return locked([&] {
    simulator().fail_if_due(action);
    Queue& queue = **static_cast<QueueHandle*>(handle);
    queue.pending.push_back({.work = make(queue.device)});
  });
}

int describe(int ordinal, einfold_device_info* info) {
  return locked([&] {
    const Index capacity = Simulator::capacity(ordinal);
    const double speed = Simulator::setting("EINFOLD_SIM_SPEED", ordinal, 1);
    // The rates are an H100's, so that tests see the programs that real GPUs get.
    *info = {
        .model = "simulated GPU",
        .free_bytes = capacity - simulator().memories.at(ordinal).total(),
        .total_bytes = capacity,
        .float32_flops = 51e12 * speed,
        .float64_flops = 61e12 * speed,
        .memory_bandwidth = 3e12,
        .is_hopper = 1,
        .shares_host_memory = Simulator::setting("EINFOLD_SIM_SHARED", ordinal, 0) != 0 ? 1 : 0,
        .link_bandwidth = 0,
        .peer_bandwidth = 0};
    gpu::apply_pose(*info);
  });
}

int identify(int ordinal, einfold_device_identity* identity) {
  return locked([&] {
    *identity = {};
    concat("sim-", ordinal).copy(std::data(identity->uuid), sizeof identity->uuid - 1);
  });
}

int allocate(int ordinal, Index bytes, void** memory) {
  return locked([&] {
    simulator().fail_if_due("allocate");
    Allocations& own = simulator().memories.at(ordinal);
    if (own.total() + bytes > Simulator::capacity(ordinal)) throw std::bad_alloc();
    *memory = own.allocate(bytes);
  });
}

int allocate_pinned(int /*ordinal*/, Index bytes, void** memory) {
  return locked([&] { *memory = simulator().allocate_pinned(bytes); });
}

int is_pinned(int /*ordinal*/, const void* memory, Index bytes) {
  const std::scoped_lock lock(simulator().mutex);
  return simulator().pinned.contains(memory, bytes) ? 1 : 0;
}

int event_record(void* handle, void* queue) {
  return locked([&] {
    simulator().fail_if_due("order");
    Event& event = *static_cast<Event*>(handle);
    Queue& own = queue_on(queue, event.device, "an event");
    if (event.reached) {
      own.pending.push_back(
          {.work = [reached = event.reached] { *reached = std::chrono::steady_clock::now(); }});
    }
    event.mark = end_of(queue);
  });
}

int event_wait(void* handle, void* queue) {
  return locked([&] {
    simulator().fail_if_due("order");
    const Event& event = *static_cast<Event*>(handle);
    queue_on(queue, event.device, "an event").pending.push_back({.after = event.mark});
  });
}

bool has_peers(int ordinal) { return Simulator::setting("EINFOLD_SIM_PEERS", ordinal, 1) != 0; }

// `other` is the memory at the copy's other end, or null if any will do.
std::function<void()> copy_work(const einfold_copy& rows, int device, const Allocations* other) {
  const auto check = [&](bool on_device, const void* origin, Index pitch, const char* what) {
    if (rows.rows > 1 && pitch < rows.row_bytes) fail_internal("the rows of ", what, " overlap");
    const Allocations* memory = on_device ? &simulator().memories.at(device) : other;
    if (memory != nullptr)
      memory->require(origin, ((rows.rows - 1) * pitch) + rows.row_bytes, what);
  };
  check(rows.to_device != 0, rows.target, rows.target_pitch, "a copy's target");
  check(rows.to_device == 0, rows.source, rows.source_pitch, "a copy's source");
  return [rows] { cpu::copy_rows(rows); };
}

int copy(void* handle, const einfold_copy* rows) {
  return enqueue(handle, "copy", [&](int device) {
    return copy_work(*rows, device,
                     simulator().has_refused_pinning ? nullptr : &simulator().pinned);
  });
}

int copy_peer(void* handle, const einfold_copy* rows, int peer) {
  return enqueue(handle, "copy", [&](int device) {
    if (peer != device && !(has_peers(device) && has_peers(peer)))
      fail_internal("sim:", peer, " is no peer of sim:", device);
    return copy_work(*rows, device, &simulator().memories.at(peer));
  });
}

int kernel_create(int ordinal, const einfold_kernel_spec* given, void** kernel) {
  return create(kernel, [&] {
    KernelSpec spec = KernelSpec::from(*given);
    spec.threads = 1;
    const bool sums = spec.operation == EINFOLD_SUM || spec.operation == EINFOLD_PRODUCT;
    auto routine = std::make_shared<const cpu::Routine>(sums && gpu::is_short_type(spec.input_type)
                                                            ? make_short_routine(spec)
                                                            : cpu::make_routine(spec));
    return Kernel{ordinal, std::move(spec), std::move(routine)};
  });
}

int kernel_launch(void* handle, const void* given, const einfold_kernel_args* args) {
  return enqueue(handle, "launch", [&](int device) {
    const Kernel& kernel = *static_cast<const Kernel*>(given);
    const KernelSpec& spec = kernel.spec;
    queue_on(handle, kernel.device, "a kernel");
    const Allocations& own = simulator().memories.at(device);
    const auto check = [&](const void* origin, StrideOf tensor, DType dtype) {
      own.require(origin, reach_of(spec.axes, tensor), dtype, "the kernel's device");
    };
    if (spec.operation != EINFOLD_ZERO) check(args->a, &Axis::a, spec.input_type);
    if (spec.operation == EINFOLD_PRODUCT) check(args->b, &Axis::b, spec.input_type);
    check(args->c, &Axis::c, spec.output_type);
    own.require(args->workspace, spec.workspace_bytes, "the workspace's device");
    if (args->accumulate != 0 && gpu::is_short_type(spec.output_type)) {
      fail_internal("a GPU cannot add to ", name_of(spec.output_type));
    }
    const bool updates = spec.operation == EINFOLD_UPDATE;
    const Factors factors = updates ? *static_cast<const Factors*>(args->b) : Factors{};
    return [routine = kernel.routine, saved = *args, updates, factors] {
      einfold_kernel_args deferred = saved;
      if (updates) deferred.b = &factors;
      (*routine)(deferred);
    };
  });
}

int dense_launch(void* handle, const einfold_dense_call* call) {
  return enqueue(handle, "launch",
                 [&](int device) { return dense_work(simulator(), device, *call); });
}

constexpr einfold_dense_table dense{
    .workspace =
        [](int, const einfold_dense_call* call, Index* device_bytes, Index* host_bytes) {
          *host_bytes = 0;
          return guard_table([&] { *device_bytes = dense_workspace(*call); });
        },
    .launch = dense_launch,
    .try_pin =
        [](int, void* memory, Index bytes) {
          const std::scoped_lock lock(simulator().mutex);
          return simulator().pinned.adopt(memory, bytes) ? 1 : 0;
        },
    .unpin = [](int, void* memory) { locked([&] { simulator().pinned.forget(memory); }); },
};

Module& module_of(void* handle) { return *static_cast<Module*>(handle); }

constexpr einfold_module_table modules{
    .load = [](int ordinal, const ModuleImage* image,
               void** module) { return create(module, [&] { return Module(ordinal, *image); }); },
    .unload = destroy<Module>,
    .find =
        [](void* module, const char* name, void** kernel) {
          return cpu::module_table.find(module_of(module).library(), name, kernel);
        },
    .launch =
        [](void* queue, void* handle, void* kernel, const TileLaunch* launch) {
          return enqueue(queue, "launch", [&](int /*device*/) {
            queue_on(queue, module_of(handle).device(), "a module");
            return module_of(handle).work(simulator(), kernel, *launch);
          });
        },
};

int timed_event_create(int ordinal, void** event) {
  return create(event, [&] {
    return Event{ordinal, {}, std::make_shared<std::chrono::steady_clock::time_point>()};
  });
}

int seconds_between(void* first, void* second, double* seconds) {
  return locked([&] {
    const auto time = [](void* event) { return *static_cast<Event*>(event)->reached; };
    *seconds = std::chrono::duration<double>(time(second) - time(first)).count();
  });
}

Index count_handles() {
  const std::scoped_lock lock(simulator().mutex);
  Index count = simulator().handles + simulator().pinned.count();
  for (const Allocations& memory : simulator().memories) count += memory.count();
  return count;
}

constexpr einfold_probe_table probe{
    .describe_runtime = [](RuntimeFacts*) {},
    .library_count = 0,
    .describe_library = nullptr,
    .describe_code =
        [](int, CodeFacts* facts) {
          facts->architecture = "simulated";
          facts->is_native = true;
          return 0;
        },
    .can_access_peer =
        [](int ordinal, int peer, bool* can) {
          return guard_table([&] { *can = has_peers(ordinal) && has_peers(peer); });
        },
    .timed_event_create = timed_event_create,
    .seconds_between = seconds_between,
    .is_profiled = nullptr,
    .push_range = nullptr,
    .pop_range = nullptr,
    .count_handles = count_handles,
};

int sweep_launch(void* handle, const formula::Sweep* sweep) {
  return enqueue(handle, "launch",
                 [&](int device) { return sweep_work(simulator(), device, *sweep); });
}

constexpr einfold_array_table arrays{.launch = sweep_launch};

int multiply_fibres(void* handle, const FibreProduct* product) {
  return enqueue(handle, "launch",
                 [&](int device) { return fibre_work(simulator().memories.at(device), *product); });
}

int check_fibres(void* handle, const FibreCheck* check, bool* is_sound) {
  return locked([&] {
    simulator().fail_if_due("launch");
    const Mark end = end_of(handle);
    simulator().run_until(end);
    *is_sound = are_fibres_sound(simulator().memories.at(end.queue->device), *check);
  });
}

constexpr einfold_fibre_table fibres{.multiply = multiply_fibres, .check = check_fibres};

constexpr einfold_device_table table{
    .size = sizeof(einfold_device_table),
    .last_error = last_table_error,
    .count = [](int* devices) { return guard_table([&] { *devices = device_count; }); },
    .describe = describe,
    .identify = identify,
    .allocate = allocate,
    .release =
        [](int ordinal, void* memory) {
          locked([&] { simulator().memories.at(ordinal).release(memory); });
        },
    .allocate_pinned = allocate_pinned,
    .release_pinned = [](int,
                         void* memory) { locked([&] { simulator().release_pinned(memory); }); },
    .is_pinned = is_pinned,
    .queue_create =
        [](int ordinal, void** queue) {
          return create(queue, [&] { return simulator().create_queue(ordinal); });
        },
    .queue_destroy = destroy<QueueHandle>,
    .queue_bind = [](void*, void*) {},
    .queue_synchronize =
        [](void* queue) { return locked([&] { simulator().run_until(end_of(queue)); }); },
    .event_create = [](int ordinal,
                       void** event) { return create(event, [&] { return Event{ordinal}; }); },
    .event_destroy = destroy<Event>,
    .event_record = event_record,
    .event_wait = event_wait,
    .event_synchronize =
        [](void* event) {
          return locked([&] { simulator().run_until(static_cast<Event*>(event)->mark); });
        },
    .copy = copy,
    .kernel_create = kernel_create,
    .kernel_destroy = destroy<Kernel>,
    .kernel_launch = kernel_launch,
    .graphs = nullptr,
    .dense = &dense,
    .modules = &modules,
    .probe = &probe,
    .arrays = &arrays,
    .copy_peer = copy_peer,
    .fibres = &fibres,
};

}  // namespace
}  // namespace einfold::sim

const einfold_device_table* einfold_device_plugin() {
  einfold::sim::simulator();  // its mutex must exist before the core orders the handlers of fork()
  return &einfold::sim::table;
}
