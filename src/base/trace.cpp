#include "base/trace.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <map>
#include <mutex>
#include <set>

#include "base/fork_safe_mutex.h"
#include "base/json_text.h"
#include "base/text.h"
#include "base/trace_log.h"

namespace einfold {
namespace {

// The trace is outside the budgets. This many intervals take 12 MiB, and about 30 MiB as text.
constexpr size_t most_intervals = size_t{1} << 18;

struct KeptInterval {
  const char* category;
  const std::string* name;
  const std::string* track;
  double begin;
  double end;
  Index bytes;
};

struct TraceState {
  ForkSafeMutex mutex;
  std::deque<KeptInterval> intervals;
  std::set<std::string, std::less<>> texts;
  Index dropped = 0;
  std::set<int> threads;  // the numbers that living threads have

  const std::string* intern(std::string_view text) {
    const auto found = texts.find(text);
    return &*(found != texts.end() ? found : texts.emplace(text).first);
  }
};

constexpr auto trace_state = process_wide<TraceState>;

std::atomic<int> recordings{0};
std::atomic<void (*)(const char*)> push_range{nullptr};
std::atomic<void (*)()> pop_range{nullptr};

// A thread's row in the trace. Stages start new threads, which reuse the rows of ended ones.
class ThreadTrack {
 public:
  ThreadTrack() {
    const std::scoped_lock lock(trace_state().mutex);
    while (!trace_state().threads.insert(number_).second) ++number_;
    name_ = concat("host thread ", number_);
  }
  ThreadTrack(const ThreadTrack&) = delete;
  ThreadTrack& operator=(const ThreadTrack&) = delete;
  ~ThreadTrack() {
    const std::scoped_lock lock(trace_state().mutex);
    trace_state().threads.erase(number_);
  }

  std::string_view name() const { return name_; }

 private:
  int number_ = 0;
  std::string name_;
};

std::string_view own_track() {
  thread_local const ThreadTrack track;
  return track.name();
}

// In whole nanoseconds, so that rounding cannot make neighbours overlap.
Index nanoseconds(double seconds) { return static_cast<Index>(std::max(seconds, 0.0) * 1e9); }

std::string as_microseconds(Index nanoseconds) {
  return concat(nanoseconds / 1000, ".", std::to_string(1000 + (nanoseconds % 1000)).substr(1));
}

std::string naming_event(std::string_view what, int process, size_t track,
                         const std::string& name) {
  return concat(R"({"ph":"M","name":")", what, R"(","pid":)", process, R"(,"tid":)", track,
                R"(,"args":{"name":)", format_json_string(name), "}}");
}

}  // namespace

double clock_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

bool is_tracing() { return recordings.load(std::memory_order_relaxed) > 0; }

bool is_profiled() { return push_range.load(std::memory_order_relaxed) != nullptr; }

bool is_observed() { return is_tracing() || is_profiled(); }

void set_range_markers(void (*push)(const char*), void (*pop)()) {
  pop_range = pop;
  push_range = push;
}

void record_interval(const TraceInterval& interval) {
  const std::string_view track = interval.track.empty() ? own_track() : interval.track;
  TraceState& state = trace_state();
  const std::scoped_lock lock(state.mutex);
  if (!is_tracing()) return;
  // Calls and stages end last and give the overview, so a full trace still has room for them.
  const std::string_view category = interval.category;
  const size_t room = most_intervals + (category == "call" || category == "stage" ? 4096 : 0);
  if (state.intervals.size() >= room) {
    ++state.dropped;
    return;
  }
  state.intervals.push_back({interval.category, state.intern(interval.name), state.intern(track),
                             interval.begin, interval.end, interval.bytes});
}

void TraceSpan::begin(const char* category, std::string_view name, Index bytes) {
  name_ = name;
  bytes_ = bytes;
  if (const auto push = push_range.load()) {
    push(name_.c_str());
    marked_ = true;
  }
  category_ = category;
  start_ = clock_seconds();
}

void TraceSpan::end() noexcept {
  if (marked_) pop_range.load()();
  try {
    if (is_tracing()) record_interval({category_, name_, {}, start_, clock_seconds(), bytes_});
  } catch (const std::bad_alloc&) {
    return;  // The trace lacks one interval, and the work goes on.
  }
}

TraceRecording::TraceRecording() {
  own_track();
  const std::scoped_lock lock(trace_state().mutex);
  first_ = trace_state().intervals.size();
  dropped_before_ = trace_state().dropped;
  ++recordings;
}

TraceRecording::~TraceRecording() {
  TraceState& state = trace_state();
  const std::scoped_lock lock(state.mutex);
  if (--recordings > 0) return;
  state.intervals.clear();
  state.texts.clear();
  state.dropped = 0;
}

Index TraceRecording::dropped() const {
  const std::scoped_lock lock(trace_state().mutex);
  return trace_state().dropped - dropped_before_;
}

std::string TraceRecording::events(int process, const std::string& process_name) const {
  TraceState& state = trace_state();
  const std::scoped_lock lock(state.mutex);
  std::string text = naming_event("process_name", process, 0, process_name);
  std::map<const std::string*, size_t> tracks;
  for (size_t i = first_; i < state.intervals.size(); ++i) {
    const KeptInterval& interval = state.intervals[i];
    const auto [track, is_new] = tracks.emplace(interval.track, tracks.size() + 1);
    if (is_new) {
      text += ",\n" + naming_event("thread_name", process, track->second, *interval.track);
    }
    const Index begin = nanoseconds(interval.begin - origin_);
    const Index end = std::max(begin, nanoseconds(interval.end - origin_));
    text += concat(",\n", R"({"ph":"X","cat":")", interval.category, R"(","name":)",
                   format_json_string(*interval.name), R"(,"pid":)", process, R"(,"tid":)",
                   track->second, R"(,"ts":)", as_microseconds(begin), R"(,"dur":)",
                   as_microseconds(end - begin));
    text += interval.bytes > 0 ? concat(R"(,"args":{"bytes":)", interval.bytes, "}}") : "}";
  }
  return text;
}

}  // namespace einfold
