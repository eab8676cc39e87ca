// Puts a device's work in the trace, with the times at which the device itself began and ended it.
#pragma once

#include <memory>
#include <optional>

#include "base/trace.h"
#include "device/device.h"

namespace einfold {

// Covers the work that the calling thread adds to the queue during its life. Make one only if
// is_observed(). The categories are those of TraceSpan.
class QueueSpan {
 public:
  QueueSpan(const Queue& queue, const char* category, std::string name, Index bytes = 0);
  QueueSpan(const QueueSpan&) = delete;
  QueueSpan& operator=(const QueueSpan&) = delete;
  ~QueueSpan();

 private:
  struct Timing;
  std::optional<TraceSpan> on_host_;
  std::unique_ptr<Timing> timing_;
};

// Waits for the work that has been covered so far, and records it.
void record_queue_spans();

}  // namespace einfold
