// What a plan will cost, or what a run did cost.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "einfold/einfold.h"

namespace einfold {

// Counts are doubles because a plan may describe work far beyond 2^63.
struct EINFOLD_API Report {
  double flops = 0;              // real operations, recomputation included
  double peak_device_bytes = 0;  // the largest over the GPUs
  double peak_host_bytes = 0;
  double bytes_to_device = 0;
  double bytes_from_device = 0;
  std::optional<double> seconds;  // after a run

  // With the option strip-exponent, after a run: the result is the output times 10^exponent.
  std::optional<std::int64_t> exponent;

  // The figures above with the path, the stages and the devices: for programs, and for people.
  std::string json() const;
  std::string text() const;

  struct Outline;
  std::shared_ptr<const Outline> outline;

  // json() and text() without the measured time, for work that is no contraction or has ranks.
  struct Summary {
    std::string json, text;
  };
  struct EINFOLD_API LazySummary {
    std::shared_ptr<const Outline> outline;
    mutable std::shared_ptr<const Summary> made;

    explicit operator bool() const { return outline != nullptr; }
    const Summary& operator*() const;
    const Summary* operator->() const { return &**this; }

    // The member was released as a shared_ptr, and can still be read as one.
    const Summary* get() const { return outline ? &**this : nullptr; }
    bool operator==(std::nullptr_t) const { return !outline; }
    operator std::shared_ptr<const Summary>() const { return get() != nullptr ? made : nullptr; }
  } summary;

  double bytes_between_devices = 0;  // from GPU to GPU, and not over the host link
};

}  // namespace einfold
