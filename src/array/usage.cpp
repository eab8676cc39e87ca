#include "array/usage.h"

#include "base/fork_safe_mutex.h"
#include "base/text.h"

namespace einfold::arrays {
namespace {

// What work at once costs. Measured on Ice Lake.
constexpr double small_pass_seconds = 1e-6;
constexpr double small_flop_seconds = 2e-10;

struct Recorded {
  Usage usage{};
  Index passes = 0;
  Index tiles = 0;
  int ranks = 1;
  std::string report_path{};
  double start = 0;
};

struct Recorder {
  ForkSafeMutex mutex;
  Recorded recorded;

  // Small passes are too brief for the mutex.
  std::atomic<Index> small_passes{0};
  std::atomic<Index> small_flops{0};
  std::atomic<Index> small_peak_bytes{0};
};

constexpr auto recorder = process_wide<Recorder>;

}  // namespace

void record(const Usage& usage) {
  const std::scoped_lock lock(recorder().mutex);
  recorder().recorded.usage.add(usage);
}

void record_pass(const Context& context, Usage usage, Index tiles) {
  usage.hold(DeviceId{}, *context.host.reserved);
  Index on_fullest_gpu = 0;
  for (const Share& gpu : context.gpus)
    on_fullest_gpu = std::max<Index>(on_fullest_gpu, *gpu.reserved);
  usage.peak_device_bytes += static_cast<double>(on_fullest_gpu);
  Recorded& recorded = recorder().recorded;
  const std::scoped_lock lock(recorder().mutex);
  if (recorded.passes++ == 0) recorded.start = clock_seconds();
  recorded.tiles += tiles;
  recorded.ranks = std::max(recorded.ranks, context.ranks);
  if (context.rank == 0) recorded.report_path = context.settings.report_path;
  recorded.usage.add(usage);
}

void record_small_pass(const Context& context, Index flops) {
  Recorder& all = recorder();
  ++all.small_passes;
  all.small_flops += flops;
  if (const Index bytes = *context.host.reserved; bytes > all.small_peak_bytes)
    all.small_peak_bytes = bytes;
}

std::optional<Report> take_report() {
  std::unique_lock lock(recorder().mutex);
  Recorded taken = std::exchange(recorder().recorded, {});
  lock.unlock();
  if (const Index passes = recorder().small_passes.exchange(0); passes > 0) {
    Usage small;
    small.devices = {DeviceId{}.name()};
    small.flops = static_cast<double>(recorder().small_flops.exchange(0));
    small.estimated_seconds =
        (static_cast<double>(passes) * small_pass_seconds) + (small.flops * small_flop_seconds);
    small.hold(DeviceId{}, recorder().small_peak_bytes.exchange(0));
    taken.usage.add(small);
    if (taken.passes == 0) taken.start = clock_seconds();
    taken.passes += passes;
    taken.tiles += passes;
  }
  const bool is_one_small_copy = taken.usage.flops == 0 && taken.passes <= 1 && taken.tiles <= 1;
  if (is_one_small_copy) return std::nullopt;
  Report report = make_report({.operation = "arrays",
                               .title = "work on arrays",
                               .usage = std::move(taken.usage),
                               .details = std::make_shared<const ReportDetails>(
                                   JsonMembers{{"passes", taken.passes}, {"tiles", taken.tiles}},
                                   report_row("passes", concat(taken.passes))),
                               .ranks = taken.ranks > 1 ? taken.ranks : 0});
  report.seconds = clock_seconds() - taken.start;
  if (!taken.report_path.empty()) write_report(report, taken.report_path);
  return report;
}

}  // namespace einfold::arrays
