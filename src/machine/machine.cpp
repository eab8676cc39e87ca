#include "machine/machine.h"

#include <algorithm>

#include "base/text.h"
#include "machine/sparse_room.h"

namespace einfold {
namespace {

// A fast disk, or the page cache through read() and write().
constexpr double file_bandwidth = 2e9;

// Tensor cores multiply float16 and bfloat16 this much faster than float32: 740 against 51 TFLOP/s.
constexpr double short_float_gain = 14;

// On an H100 the context takes about 520 MiB, and cuBLAS with its code about 100 MiB.
constexpr Index runtime_reserve = 768 * MiB;

// Below this a budget cannot be meant to cover the context, and is taken to be for data alone.
constexpr Index least_budget_with_reserve = 256 * MiB;

// What a store takes while it handles one box. A plain store makes a few copies. Zarr was measured
// at 10 chunks for a box of one, and h5py keeps a cache of 8 MiB for each chunked dataset.
constexpr Index copies_of_a_box = 4;
constexpr Index copies_of_a_chunk = 12;
constexpr Index copies_of_a_chunked_box = 24;

Index box_copies(Index chunk_bytes) {
  return chunk_bytes > 0 ? copies_of_a_chunked_box : copies_of_a_box;
}

Index usable_part_of(Index budget, DeviceId device) {
  if (device.place != Place::cuda && device.place != Place::hip) return budget;
  const Index excess = std::max<Index>(budget - least_budget_with_reserve, 0);
  return budget - std::min(excess / 4, runtime_reserve);
}

Index room_for_stores(const Machine& machine) {
  if (!machine.store_chunk_bytes) return 0;
  const Index budget = machine.host_budget - sparse_room(machine);
  const Index chunk = std::min(*machine.store_chunk_bytes, size_limit / copies_of_a_chunk);
  const Index box = std::min(budget / (chunk > 0 ? 64 : 16), 8 * MiB);
  const Index wanted = std::max(copies_of_a_chunk * chunk, box_copies(chunk) * box);
  return std::clamp<Index>(budget - (32 * KiB), 0, std::min(wanted, budget / 4 * 3));
}

}  // namespace

Index Machine::store_bytes() const { return room_for_stores(*this) + sparse_room(*this); }

Index Machine::store_box_bytes() const {
  // A box holds a whole chunk if possible, since a store unpacks a chunk again for every partial
  // read.
  const Index chunk = store_chunk_bytes.value_or(0);
  const Index room = room_for_stores(*this);
  return std::max({room / box_copies(chunk), chunk <= room ? chunk : 0, KiB});
}

std::string Machine::or_more_scratch() const {
  return concat(", or a --scratch folder with more than the ", format_bytes(scratch_budget),
                " free in ", scratch);
}

double Rates::flops(DType dtype) const {
  if (dtype == DType::float32 || dtype == DType::complex64) return float32_flops;
  if (accumulator_of(dtype) != dtype) return float32_flops * short_float_gain;
  return is_blas_type(dtype) ? float64_flops : float32_flops / 8;
}

// Per core, these are of an AMD EPYC (Zen 4) at 2.6 GHz.
Rates cpu_rates(int threads) {
  return {.float32_flops = 100e9 * threads,
          .float64_flops = 50e9 * threads,
          .memory_bandwidth = std::min(20e9 * threads, 100e9),
          .link_bandwidth = 10e9,
          .file_bandwidth = file_bandwidth,
          .fresh_memory = 2e9 * std::min(threads, 8),
          .launches = 5e5};
}

Rates gpu_rates(const einfold_device_info& info) {
  return {.float32_flops = info.float32_flops,
          .float64_flops = info.float64_flops,
          .memory_bandwidth = info.memory_bandwidth,
          // PCIe 5 x16, measured with an H100
          .link_bandwidth = info.link_bandwidth > 0 ? info.link_bandwidth : 38e9,
          .file_bandwidth = file_bandwidth,
          .fresh_memory = 1e12,
          .launches = 1e5};
}

einfold_device_info reference_gpu() {
  return {"H100", 80 * GiB, 80 * GiB, 51e12, 61e12, 3e12, 1, 0, 0, 0};
}

bool Machine::addresses(DeviceId where) const {
  return std::ranges::all_of(devices, [&](DeviceId device) { return device == where; });
}

Index Machine::usable_device_bytes() const {
  return usable_part_of(device_budget, devices.front());
}

Index Machine::usable_device_bytes(int device) const {
  if (surpluses.empty()) return usable_device_bytes();
  return usable_part_of(std::min(device_budget + surpluses[device].budget, size_limit),
                        devices[device]);
}

Index Machine::largest_device_budget() const {
  if (surpluses.empty()) return device_budget;
  return std::min(device_budget + std::ranges::max(surpluses, {}, &GpuSurplus::budget).budget,
                  size_limit);
}

double Machine::speed(int device, DType dtype) const {
  if (surpluses.empty()) return 1;
  const bool is_double = dtype == DType::float64 || dtype == DType::complex128;
  return is_double ? surpluses[device].float64_speed : surpluses[device].float32_speed;
}

}  // namespace einfold
