#include "device/cpu/blas_library.h"

#include <cblas.h>
#include <dlfcn.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <atomic>
#include <filesystem>

#include "base/errors.h"
#include "base/fork_safe_mutex.h"
#include "base/loader.h"

namespace einfold::cpu {
namespace {

// In SciPy's build a buffer has 32 MiB. A thread also has a stack, and tables from malloc.
constexpr Index blas_thread_bytes = 44 * MiB;
// The code, a buffer that the library takes as it starts, and the first caller's.
constexpr Index blas_start_bytes = 96 * MiB;

std::atomic<void*> blas_handle = nullptr;
std::atomic<int> leased_threads = 0;
int raising_leases = 0;
void (*set_blas_threads)(int) = nullptr;

ForkSafeMutex& blas_mutex() {
  static auto* const mutex = new ForkSafeMutex;
  return *mutex;
}

// Whether `ulimit -v` and `ulimit -d` allow a mapping of that size.
bool can_map(Index bytes) {
  const auto is_limited = [](auto resource) {
    rlimit limit{};
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  };
  if (!is_limited(RLIMIT_AS) && !is_limited(RLIMIT_DATA)) return true;
  void* trial = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return trial != MAP_FAILED && munmap(trial, bytes) == 0;
}

[[noreturn]] void refuse_blas(Index bytes) {
  Index room = bytes;
  while (room > 0 && !can_map(room)) room -= MiB;
  throw BudgetError(concat("OpenBLAS needs ", format_bytes(bytes), " of address space, but ",
                           format_bytes(room), " are left.\n  Raise `ulimit -v` or `ulimit -d`."),
                    bytes, room);
}

// As it loads, OpenBLAS starts a thread with a buffer for each core that the loading thread may
// use. So that thread is held to one core meanwhile.
Loaded open_on_one_core(const std::string& path) {
  cpu_set_t cores;
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(std::max(sched_getcpu(), 0), &one);
  const bool is_held = sched_getaffinity(0, sizeof cores, &cores) == 0 &&
                       sched_setaffinity(0, sizeof one, &one) == 0;
  Loaded loaded = open_library(path);
  if (is_held) sched_setaffinity(0, sizeof cores, &cores);
  return loaded;
}

template <class Function>
Function* function_in(void* handle, const char* name) {
  void* found = dlsym(handle, name);
  if (found == nullptr) fail_setup("OpenBLAS has no ", name, ". Install einfold again.");
  return reinterpret_cast<Function*>(found);
}

// The library keeps its buffers, so after this a lone caller needs no more room.
void map_first_buffer(void* handle) {
  constexpr Index order = 128;  // smaller problems may do without a buffer
  std::vector<float> values(2 * order * order);
  function_in<decltype(scipy_cblas_strmm64_)>(handle, "scipy_cblas_strmm64_")(
      CblasColMajor, CblasLeft, CblasLower, CblasNoTrans, CblasUnit, order, order, 1, values.data(),
      order, &values[order * order], order);
}

// Loading early keeps the library's time and pages out of the first call, and precedes any limit
// that the program sets itself.
[[maybe_unused]] const bool has_loaded_early = [] {
  try {
    return load_blas_if_ample();
  } catch (const std::exception&) {
    return false;  // the first call that needs it reports why
  }
}();

}  // namespace

void load_blas() {
  if (blas_handle != nullptr) return;
  const std::scoped_lock lock(blas_mutex());
  if (blas_handle != nullptr) return;
  if (!can_map(blas_start_bytes)) refuse_blas(blas_start_bytes);
  const std::string name = "/libscipy_openblas64_.so";
  std::error_code absent;
  const bool is_plugin = std::filesystem::exists(own_folder() + name, absent);
  const Loaded loaded = open_on_one_core(concat(own_folder(), is_plugin ? "" : "/einfold", name));
  if (loaded.handle == nullptr) {
    fail_setup("OpenBLAS could not be loaded: ", loaded.failure, "\n  Install einfold again.");
  }
  set_blas_threads = function_in<void(int)>(loaded.handle, "scipy_openblas_set_num_threads64_");
  set_blas_threads(1);
  map_first_buffer(loaded.handle);
  blas_handle = loaded.handle;
}

bool load_blas_if_ample() {
  if (blas_handle == nullptr && !can_map(2 * blas_start_bytes)) return false;
  load_blas();
  return true;
}

Index blas_share_of(Index free_bytes) {
  return blas_handle == nullptr && free_bytes >= 2 * blas_start_bytes ? blas_start_bytes : 0;
}

void* blas_symbol(const char* name) {
  load_blas();
  return function_in<void>(blas_handle, name);
}

BlasLease::BlasLease(int wanted, Threads whose) : threads_(wanted) {
  load_blas();
  // It is unknown which threads have their buffers yet, so all but the first count as having none.
  const int others = leased_threads.fetch_add(wanted);
  const auto fits = [&] {
    return others + threads_ == 1 || can_map((others + threads_ - 1) * blas_thread_bytes);
  };
  while (threads_ > 0 && !fits()) threads_ /= 2;
  if (threads_ < wanted) leased_threads -= wanted - threads_;
  if (threads_ == 0) refuse_blas(others * blas_thread_bytes);
  raises_ = whose == Threads::its_own && threads_ > 1;
  if (!raises_) return;
  const std::scoped_lock lock(blas_mutex());
  if (raising_leases++ == 0) set_blas_threads(threads_);
}

BlasLease::~BlasLease() {
  leased_threads -= threads_;
  if (!raises_) return;
  const std::scoped_lock lock(blas_mutex());
  if (--raising_leases == 0) set_blas_threads(1);
}

}  // namespace einfold::cpu
