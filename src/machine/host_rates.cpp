#include "machine/host_rates.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>
#include <mutex>

#include "base/fork_safe_mutex.h"
#include "base/parallel.h"
#include "base/stream_copy.h"
#include "device/plugins.h"

namespace einfold {
namespace {

constexpr Index huge_page_bytes = 2 * MiB;
constexpr Index trial_bytes = 64 * MiB;
constexpr int trials = 2;

// A single pass would end about when the last thread wakes.
constexpr int round_trips = 4;

// The shares of the trial's rates that a run reaches, with the link's copies going on beside it.
constexpr double staging_efficiency = 0.88;
constexpr double first_touch_efficiency = 0.85;

// Between those of the slowest and the fastest host of an H100 that were measured.
HostRates typical_rates(int threads) {
  return {.staging = std::min(4e9 * threads, 32e9), .first_touch = std::min(2e9 * threads, 24e9)};
}

std::optional<HostRates> run_trial(int threads) {
  constexpr Index mapped_bytes = trial_bytes + huge_page_bytes;
  void* mapped =
      mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return std::nullopt;
  const auto unmap = [](void* memory) { munmap(memory, mapped_bytes); };
  const std::unique_ptr<void, decltype(unmap)> owner(mapped);
  size_t space = mapped_bytes;
  auto* memory = static_cast<std::byte*>(std::align(huge_page_bytes, trial_bytes, mapped, space));
  madvise(memory, trial_bytes, MADV_HUGEPAGE);  // as NumPy does

  const auto rate_of = [&](const auto& work_on_page) {
    const auto start = std::chrono::steady_clock::now();
    parallel_for(trial_bytes / huge_page_bytes, threads,
                 [&](Index page, int) { work_on_page(memory + (page * huge_page_bytes)); });
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    return static_cast<double>(trial_bytes) / seconds.count();
  };
  const auto fill = [](std::byte* page) {
    static constexpr std::array<std::byte, 16 * KiB> zeros{};
    for (Index at = 0; at < huge_page_bytes; at += std::ssize(zeros))
      stream_copy(page + at, zeros.data(), zeros.size());
  };
  const double first_touch = rate_of(fill);
  // Each copy takes its target out of the caches, so the next one reads it from memory.
  const auto copy_to_and_fro = [](std::byte* page) {
    for (int trip = 0; trip < round_trips; ++trip) {
      stream_copy(page, page + (huge_page_bytes / 2), huge_page_bytes / 2);
      stream_copy(page + (huge_page_bytes / 2), page, huge_page_bytes / 2);
    }
  };
  const double copy = round_trips * rate_of(copy_to_and_fro);
  return HostRates{staging_efficiency * copy, first_touch_efficiency * first_touch};
}

HostRates measure(int threads) {
  HostRates best{};
  for (int trial = 0; trial < trials; ++trial) {
    const HostRates rates = run_trial(threads).value_or(typical_rates(threads));
    best = {std::max(best.staging, rates.staging), std::max(best.first_touch, rates.first_touch)};
  }
  return best;
}

}  // namespace

HostRates host_rates(const Machine& machine) {
  const DeviceId device = machine.devices.front();
  const bool is_real =
      device.place == gpu_place() && device.ordinal < count_devices(device.place).count;
  if (!is_real || machine.host_budget < 4 * trial_bytes) return typical_rates(machine.threads);
  static auto& mutex = *new ForkSafeMutex;
  static auto& by_threads = *new std::map<int, HostRates>;
  const std::scoped_lock lock(mutex);
  if (!by_threads.contains(machine.threads)) by_threads[machine.threads] = measure(machine.threads);
  return by_threads[machine.threads];
}

}  // namespace einfold
