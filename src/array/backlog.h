// The operations that have been put off. There is one list for the process, in the order of the
// calls, so that a write never overtakes a read.
//
// A thread that needs a value takes its own steps out of the list, with any others that those and
// the value depend on, and runs them with no lock held. It only waits for another thread's work if
// one of the two writes a base that the other uses.
#pragma once

#include "array/pass.h"
#include "array/step.h"

namespace einfold::arrays {

struct Use {
  std::weak_ptr<ArrayData> base;
  const ArrayData* address;  // which no other base can get while the weak pointer lives
  bool is_written;
};

// While it lives, the windows' bases have homes and values, and no other thread writes them, nor
// reads those that are to be written.
class Claim {
 public:
  Claim(std::span<const Window> windows, const Context& context);
  Claim(std::initializer_list<Window> windows, const Context& context)
      : Claim(std::span(windows.begin(), windows.size()), context) {}
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim();

  // Which steps are run beside those that the windows depend on.
  enum class Steps : std::uint8_t { own_if_free, own, all };
  Claim(std::vector<Use> uses, Steps steps, int left_waiting = 0);

 private:
  Claim() = default;
};

// The step may read what it writes, in any way.
void submit(Step step);

// Before an array is filled from outside: runs this thread's steps if they keep many dropped arrays
// alive.
void make_room();

// Runs this pass under the current options, after the steps before it. It is complete on return.
void run_now(const Pass& pass);

}  // namespace einfold::arrays
