#include "runtime/call_trace.h"

#include <filesystem>

#include "base/log.h"
#include "device/queue_span.h"
#include "ranks/launcher.h"
#include "store/pending_file.h"

namespace einfold {
namespace {

thread_local bool is_in_traced_call = false;

int launched_rank() {
  const std::optional<Launcher> launcher = find_launcher();
  return launcher ? launcher->rank : 0;
}

std::string path_for_rank(std::filesystem::path path, int rank) {
  if (rank == 0) return path;
  return path.replace_filename(
      concat(path.stem().string(), ".rank", rank, path.extension().string()));
}

}  // namespace

CallTrace::CallTrace(const std::string& path, std::string_view name, Group* group)
    : group_(group != nullptr && group->size() > 1 ? group : nullptr) {
  bool is_wanted = !path.empty() && !is_in_traced_call;
  if (is_wanted && (group_ == nullptr || group_->rank() == 0)) {
    path_ = group_ == nullptr ? path_for_rank(path, launched_rank()) : path;
    const PendingFile is_writable(path_);
  }
  // Rank 0 decides whether to trace. The collective also aligns the start of the ranks' clocks.
  if (group_ != nullptr) is_wanted = group_->largest(path_.empty() ? 0 : 1) > 0;
  if (is_wanted) recording_.emplace();
  if (is_observed()) span_.emplace("call", name);
  if (is_wanted) is_in_traced_call = true;
}

CallTrace::~CallTrace() {
  if (!recording_) return;
  is_in_traced_call = false;
  try {
    record_queue_spans();  // releases the spans' events if finish() was not reached
  } catch (const std::bad_alloc&) {
    return;
  }
}

// Rank 0 receives from one rank at a time, so its memory does not grow with the number of ranks.
void CallTrace::collect(const std::string& own_events,
                        const std::function<void(std::string_view)>& put) {
  const std::vector<Index> sizes = group_->gather(static_cast<Index>(own_events.size()));
  for (int rank = 1; rank < group_->size(); ++rank) {
    const bool sends = group_->rank() == rank;
    const bool receives = group_->rank() == 0;
    std::string text = sends ? own_events : std::string(receives ? sizes[rank] : 0, ' ');
    const Message message{sends ? 0 : rank, text.data(), sizes[rank]};
    group_->exchange({&message, sends ? 1U : 0U}, {&message, receives ? 1U : 0U}).wait();
    if (receives) put(",\n" + text);
  }
}

void CallTrace::finish() {
  if (!recording_) return;
  record_queue_spans();
  span_.reset();
  const int rank = group_ == nullptr ? launched_rank() : group_->rank();
  const std::string events = recording_->events(
      rank, group_ == nullptr ? "einfold" : concat("rank ", rank, " on ", group_->host_of(rank)));
  const Index dropped =
      group_ == nullptr ? recording_->dropped() : group_->largest(recording_->dropped());
  if (path_.empty()) return collect(events, {});
  if (dropped > 0) {
    warn(concat("--trace ", path_, " has only the start of the run, which had too many copies and ",
                "kernels.\n  Trace a smaller job, or one with larger budgets."));
  }
  PendingFile pending(path_);
  Index written = 0;
  const auto put = [&](std::string_view text) {
    pending.file().write(text.data(), std::ssize(text), written);
    written += std::ssize(text);
  };
  put(concat(R"({"displayTimeUnit":"ms","otherData":{"dropped":)", dropped,
             "},\"traceEvents\":[\n"));
  put(events);
  if (group_ != nullptr) collect(events, put);
  put("\n]}\n");
  pending.commit();
}

}  // namespace einfold
