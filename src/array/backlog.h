// The operations that have been put off. There is one list for the process, in the order of the
// calls, so that a write never overtakes a read. It is bounded, and all of it is run whenever a
// value is needed.
#pragma once

#include <mutex>

#include "array/pass.h"
#include "array/step.h"

namespace einfold::arrays {

// The right to touch the backlog, the homes of stores and the tally. One thread has it at a time.
class Turn {
 public:
  Turn();

 private:
  std::unique_lock<std::recursive_mutex> lock_;
};

// The step may read what it writes, in any way.
void submit(Step step);

// A step that lacks memory fails alone: its result keeps the error for whoever reads it.
void run_backlog(const Turn& turn);

// Runs the backlog, and gives the view's store a home that may be read, or written.
void settle(const Turn& turn, const View& view, bool is_written, const Context& context);

// Before an array is filled from outside: runs the backlog if it keeps many dropped ones alive.
void make_room(const Turn& turn);

// Runs the backlog and then this pass, under the current options. It is complete on return.
void run_now(const Pass& pass);

}  // namespace einfold::arrays
