#include "ranks/pending.h"

#include <cmath>
#include <thread>

#include "einfold/error.hpp"

namespace einfold {
namespace {

// A message between two ready ranks takes less than eager_time. After that the peer is busy, so
// each sleep lasts 1 / naps_in_a_wait of the time waited so far.
constexpr std::chrono::microseconds eager_time{200};
constexpr int naps_in_a_wait = 64;
constexpr std::chrono::microseconds longest_nap{1000};

}  // namespace

Pending& Pending::operator=(Pending&& other) noexcept {
  const Pending earlier(std::move(*this));
  mpi_ = other.mpi_;
  requests_ = std::exchange(other.requests_, {});
  return *this;
}

Pending::~Pending() {
  try {
    wait();
  } catch (const Error&) {
    return;  // MPI has failed, which its next use will report.
  }
}

bool Pending::is_done() {
  while (!requests_.empty()) {
    int done = 0;
    const int status = mpi_->table->test(requests_.back(), &done);
    if (status != 0 || done != 0) requests_.pop_back();
    mpi_->check(status);
    if (done == 0) return false;
  }
  return true;
}

void Pending::wait() { wait_for(std::chrono::duration<double>(HUGE_VAL)); }

bool Pending::wait_for(std::chrono::duration<double> limit) {
  const auto start = std::chrono::steady_clock::now();
  while (!is_done()) {
    const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
    if (waited > limit) return false;
    if (waited < eager_time) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<decltype(limit)>(waited / naps_in_a_wait, longest_nap));
    }
  }
  return true;
}

}  // namespace einfold
