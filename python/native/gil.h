// Scopes that release and take the GIL. Before 3.14, Python ends a daemon thread that asks for the
// GIL during the exit by unwinding its stack, which aborts the process. These park the thread.
#pragma once

#include <Python.h>
#include <unistd.h>

namespace einfold::python {

template <class Take>
void take_gil(Take take) noexcept {
  try {
    take();
  } catch (...) {
    for (;;) pause();
  }
}

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    take_gil([this] { PyEval_RestoreThread(thread_); });
  }

 private:
  PyThreadState* thread_ = PyEval_SaveThread();
};

class WithGil {
 public:
  WithGil() {
    take_gil([this] { before_ = PyGILState_Ensure(); });
  }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(before_); }

 private:
  PyGILState_STATE before_{};
};

}  // namespace einfold::python
