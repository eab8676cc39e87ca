// Loads OpenBLAS, and keeps it within the process's address space.
//
// OpenBLAS maps a buffer for each thread that works in it, and ends the process if it cannot. So it
// is not linked but loaded, and no thread enters it before there is known to be room.
#pragma once

#include "base/sizes.h"

namespace einfold::cpu {

// Throws a BudgetError if the address space has no room for the library and one caller's buffer.
void load_blas();

// For work that has kernels of our own too: loads the library only if it leaves ample room.
bool load_blas_if_ample();

// The address space that load_blas_if_ample() would yet take of this much.
Index blas_share_of(Index free_bytes);

void* blas_symbol(const char* name);

// Every call into the library is made during a lease. It grants up to `wanted` threads: fewer if
// their buffers would not fit.
class BlasLease {
 public:
  // Our own threads each call single-threaded BLAS. LAPACK can only use the library's threads,
  // whose count is global to the process, so overlapping leases share the first one's count.
  enum class Threads : std::uint8_t { ours, its_own };

  explicit BlasLease(int wanted, Threads whose = Threads::ours);
  BlasLease(const BlasLease&) = delete;
  BlasLease& operator=(const BlasLease&) = delete;
  ~BlasLease();

  int threads() const { return threads_; }

 private:
  int threads_;
  bool raises_ = false;
};

}  // namespace einfold::cpu

// The library's function of that name, or of four versions the one for the type T.
#define EINFOLD_BLAS_AS(type, name)                                      \
  [] {                                                                   \
    static const auto found = reinterpret_cast<type>(blas_symbol(name)); \
    return found;                                                        \
  }()
#define EINFOLD_BLAS(name) EINFOLD_BLAS_AS(decltype(&(name)), #name)
#define EINFOLD_BLAS_FOR(s, d, c, z) \
  EINFOLD_BLAS_AS(decltype(version_for<T>(s, d, c, z)), version_for<T>(#s, #d, #c, #z))
#define EINFOLD_CBLAS_AS(real, complex)                                \
  EINFOLD_BLAS_FOR(scipy_cblas_s##real##64_, scipy_cblas_d##real##64_, \
                   scipy_cblas_c##complex##64_, scipy_cblas_z##complex##64_)
#define EINFOLD_CBLAS(name) EINFOLD_CBLAS_AS(name, name)
