// The backlog: deferred operations (steps). The process has one list, in the order of the calls, so
// that a write never overtakes a read.
//
// A thread that needs a value takes its own steps out of the list, along with the steps that they
// or the value depend on, and runs them with no lock held. Two threads wait for each other only if
// one writes a base that the other uses.
#pragma once

#include <mutex>

#include "array/pass.h"
#include "array/step.h"

namespace einfold::arrays {

struct Use {
  std::weak_ptr<ArrayData> base;
  const ArrayData* address;  // identifies the base; not reused while the weak pointer lives
  bool is_written;
};

// A reader-writer lock on bases. While a Claim lives, the windows' bases have storage and values,
// no other thread writes them, and no other thread reads the bases that are claimed for writing.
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

// Locks the backlog, unless a waiting step or a claim conflicts with reading these views and
// writing that base, which may be null. The holder may then use them, but must be brief.
std::unique_lock<std::mutex> lock_if_settled(std::span<const View* const> read,
                                             const ArrayData* written);

// Defers the step, unless it can run at once or touches a shared base. Its inputs may overlap its
// output in any way.
void submit(Step step);

// Runs this thread's steps if they keep many dropped arrays alive. Call before copying data into a
// new array.
void make_room();

// Does work that needs the GPUs' working shares, and holds no Claim yet. If it lacks memory that
// arrays have borrowed, those move off the GPUs, and the work begins again.
void with_working_share(const Context& context, const std::function<void()>& work);

// Runs this pass under the current options, after the steps before it. It is complete on return.
void run_now(const Pass& pass);

}  // namespace einfold::arrays
