// Options as values: EINFOLD_CONFIG and the call's own, merged and parsed.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/span.h"
#include "device/device.h"
#include "einfold/options.hpp"

namespace einfold {

// A number of bytes, or a share of what is free.
struct MemoryAmount {
  Index bytes = 0;
  double share = 0;

  Index of(Index free_bytes) const {
    return share > 0 ? static_cast<Index>(share * static_cast<double>(free_bytes)) : bytes;
  }
};

struct DeviceChoice {
  std::optional<Place> place{};  // nothing for "auto"
  std::vector<int> ordinals{};   // empty for all of that kind
};

struct SearchSettings {
  std::optional<double> seconds;
  std::optional<Index> trials;
  std::uint64_t seed = 0;
  std::optional<double> max_intermediate;  // in elements
};

struct NodeShare;

struct Settings {
  DeviceChoice devices;
  std::optional<MemoryAmount> device_memory;
  std::vector<MemoryAmount> device_memories;  // if each GPU has its own; the first is the above
  std::optional<MemoryAmount> host_memory;
  std::string scratch;
  int threads = 0;  // 0 for this process's share of the affinity mask
  bool allow_tf32 = false;
  bool overwrite = false;
  std::optional<DType> dtype;
  Casting casting = Casting::safe;
  std::string report_path;
  std::string trace_path;
  bool warn_on_pin_failure = false;  // and go on with memory that is not pinned
  SearchSettings search;
  std::optional<Span> slices;
  std::string checkpoint;
  bool strip_exponent = false;

  std::optional<Index> comm;  // as for join_group(); without it, a call stays local
  int forecast_ranks = 0;
  std::shared_ptr<const NodeShare> node_share;  // once the ranks have divided their nodes

  Options options;  // as the call gave them
  std::string key;  // equal for two calls only if all their settings are

  bool has_budget() const { return device_memory || host_memory; }
};

// Quick when the options are those of the thread's previous call.
std::shared_ptr<const Settings> resolve_settings(const Options& options);

}  // namespace einfold
