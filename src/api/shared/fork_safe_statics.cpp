// A child of fork would wait for ever for a static variable that another thread was initializing.
// The linker routes the compiler's guards through here, so that the child can start those again.
#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdint>

// NOLINTBEGIN(*-reserved-identifier, *-identifier-naming, cert-dcl*): the linker sets these names.
using Guard = std::int64_t;  // in the Itanium ABI. Its first byte is set once the variable is made.

extern "C" int __real___cxa_guard_acquire(Guard* guard);
extern "C" void __real___cxa_guard_release(Guard* guard);
extern "C" void __real___cxa_guard_abort(Guard* guard);

namespace {

// An entry for each thread that holds a guard or waits for one.
std::array<std::atomic<Guard*>, 256> busy_guards{};

void replace_one(Guard* from, Guard* to) {
  for (std::atomic<Guard*>& entry : busy_guards) {
    if (Guard* expected = from; entry.compare_exchange_strong(expected, to)) return;
  }
}

void abandon_initializations() {
  for (std::atomic<Guard*>& entry : busy_guards) {
    Guard* guard = entry.exchange(nullptr);
    if (guard != nullptr && *reinterpret_cast<char*>(guard) == 0) __real___cxa_guard_abort(guard);
  }
}

[[maybe_unused]] const int registered = pthread_atfork(nullptr, nullptr, abandon_initializations);

}  // namespace

extern "C" int __wrap___cxa_guard_acquire(Guard* guard) {
  replace_one(nullptr, guard);
  const int must_initialize = __real___cxa_guard_acquire(guard);
  if (must_initialize == 0) replace_one(guard, nullptr);
  return must_initialize;
}

extern "C" void __wrap___cxa_guard_release(Guard* guard) {
  __real___cxa_guard_release(guard);
  replace_one(guard, nullptr);
}

extern "C" void __wrap___cxa_guard_abort(Guard* guard) {
  __real___cxa_guard_abort(guard);
  replace_one(guard, nullptr);
}
// NOLINTEND(*-reserved-identifier, *-identifier-naming, cert-dcl*)
