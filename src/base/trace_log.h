// The process's record of intervals, which is kept while any call has --trace.
#pragma once

#include <string>
#include <string_view>

#include "base/trace.h"

namespace einfold {

bool is_tracing();

struct TraceInterval {
  const char* category;
  std::string_view name;
  std::string_view track;  // such as a device's queue; empty for the calling thread
  double begin;
  double end;
  Index bytes = 0;
};
void record_interval(const TraceInterval& interval);

// From now on, every TraceSpan is also a range of the vendor's profiler.
void set_range_markers(void (*push)(const char*), void (*pop)());
bool is_profiled();

// While any TraceRecording exists, the intervals of all threads and all calls are recorded.
class TraceRecording {
 public:
  TraceRecording();
  TraceRecording(const TraceRecording&) = delete;
  TraceRecording& operator=(const TraceRecording&) = delete;
  ~TraceRecording();

  // What has been recorded since construction, as events of Chrome's format with commas between.
  std::string events(int process, const std::string& process_name) const;

  // How many intervals came after the record was full.
  Index dropped() const;

 private:
  size_t first_;
  Index dropped_before_;
  double origin_ = clock_seconds();
};

}  // namespace einfold
