// --trace: records one call, and writes it as a file that Perfetto opens.
#pragma once

#include <optional>
#include <string>

#include "base/trace.h"
#include "base/trace_log.h"
#include "ranks/group.h"

namespace einfold {

// It must outlive whatever owns the call's memory, since it waits for the devices. A call inside
// another on the same thread is only an interval of the outer one's trace.
class CallTrace {
 public:
  // With no path, the call is only marked for a profiler. Throws if the path cannot be written.
  // With a group, this and finish() are collective, and one file gets a process for each rank.
  // Without, ranks but the first put their number in the file's name: run.rank1.json.
  CallTrace(const std::string& path, std::string_view name, Group* group = nullptr);
  CallTrace(const CallTrace&) = delete;
  CallTrace& operator=(const CallTrace&) = delete;
  ~CallTrace();

  // Writes the file. Do so before the results replace older files: a failure must leave those.
  void finish();

 private:
  void collect(const std::string& own_events, const std::function<void(std::string_view)>& put);

  std::string path_;
  Group* group_;
  std::optional<TraceRecording> recording_;
  std::optional<TraceSpan> span_;
};

}  // namespace einfold
