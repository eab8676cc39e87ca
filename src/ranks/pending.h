// Messages that are under way.
#pragma once

#include <chrono>
#include <utility>
#include <vector>

#include "ranks/mpi_library.h"

namespace einfold {

// The destructor waits, so declare a Pending after the memory that its messages use.
class Pending {
 public:
  Pending() = default;
  explicit Pending(const MpiLibrary* mpi) : mpi_(mpi) {}
  Pending(Pending&& other) noexcept
      : mpi_(other.mpi_), requests_(std::exchange(other.requests_, {})) {}
  Pending& operator=(Pending&& other) noexcept;
  Pending(const Pending&) = delete;
  Pending& operator=(const Pending&) = delete;
  ~Pending();

  // Calls start(einfold_mpi_handle* request), which is an entry of the table.
  template <class Start>
  void add(const Start& start) {
    einfold_mpi_handle request = 0;
    mpi_->check(start(&request));
    requests_.push_back(request);
  }

  // Most MPIs move data only while they are asked, so call this now and then.
  bool is_done();

  // Both yield or sleep between polls, since ranks may outnumber cores.
  void wait();
  bool wait_for(std::chrono::duration<double> limit);

 private:
  const MpiLibrary* mpi_ = nullptr;
  std::vector<einfold_mpi_handle> requests_;
};

}  // namespace einfold
