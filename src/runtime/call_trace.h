// --trace: records one call, and writes it as a file that Perfetto opens.
#pragma once

#include <optional>
#include <string>

#include "base/trace.h"
#include "base/trace_log.h"
#include "ranks/group.h"

namespace einfold {

// Declare the trace before the owners of the call's memory, since ending it waits for the devices.
// A nested call on the same thread becomes an interval of the outer call's trace.
class CallTrace {
 public:
  // With no path, the call is only marked for a profiler. Throws if the path cannot be written.
  // With a group, the constructor and finish() are collective, and all ranks share one file. With
  // no group, each rank after the first writes its own file, such as run.rank1.json.
  CallTrace(const std::string& path, std::string_view name, Group* group = nullptr);
  CallTrace(const CallTrace&) = delete;
  CallTrace& operator=(const CallTrace&) = delete;
  ~CallTrace();

  // Writes the file. Call before committing results, so that a failure here keeps the old files.
  void finish();

 private:
  void collect(const std::string& own_events, const std::function<void(std::string_view)>& put);

  std::string path_;
  Group* group_;
  std::optional<TraceRecording> recording_;
  std::optional<TraceSpan> span_;
};

}  // namespace einfold
