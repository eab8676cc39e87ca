// Marks what a host thread is doing, for --trace and for the vendor's profiler.
#pragma once

#include <string>
#include <string_view>

#include "base/sizes.h"

namespace einfold {

// Seconds on a steady clock, which is that of all intervals.
double clock_seconds();

// Whether spans are wanted now. Ask before building a costly name.
bool is_observed();

// An interval on the calling thread, from construction to destruction. Any thread may make one, and
// it costs two loads when nobody is looking. The categories are "call", "plan", "stage", "copy",
// "kernel", "file" and "message"; the text of one must last for ever.
class TraceSpan {
 public:
  TraceSpan(const char* category, std::string_view name, Index bytes = 0) {
    if (is_observed()) begin(category, name, bytes);
  }
  TraceSpan(const TraceSpan&) = delete;
  TraceSpan& operator=(const TraceSpan&) = delete;
  ~TraceSpan() {
    if (category_ != nullptr) end();
  }

 private:
  void begin(const char* category, std::string_view name, Index bytes);
  void end() noexcept;

  const char* category_ = nullptr;
  std::string name_;
  Index bytes_ = 0;
  double start_ = 0;
  bool marked_ = false;
};

}  // namespace einfold
