#include "support/faults.h"

#include <sys/types.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <new>

#include "base/text.h"

namespace einfold {
namespace {

enum FaultKind : std::uint8_t { write_fault, arena_fault, new_fault, no_fault };
constexpr std::array<std::string_view, no_fault> fault_names{"write", "arena", "new"};

// Relaxed, so that they order nothing, and hide no race from TSan.
std::atomic<FaultKind> armed_fault{no_fault};
std::atomic<Index> calls_to_fault{0};

bool is_due(FaultKind kind) {
  return armed_fault.load(std::memory_order_relaxed) == kind &&
         calls_to_fault.fetch_sub(1, std::memory_order_relaxed) == 1;
}

bool is_disk_full() {
  if (!is_due(write_fault)) return false;
  errno = ENOSPC;
  return true;
}

}  // namespace

ScopedFault::ScopedFault(std::string_view kind, Index number) {
  const auto* found = std::ranges::find(fault_names, kind);
  if (found == fault_names.end()) simulated_.emplace("EINFOLD_SIM_FAIL", concat(kind, ":", number));
  calls_to_fault = number;
  armed_fault = static_cast<FaultKind>(found - fault_names.begin());
}

ScopedFault::~ScopedFault() { armed_fault = no_fault; }

std::optional<bool> ScopedFault::has_struck() const {
  return simulated_ ? std::nullopt : std::optional(calls_to_fault <= 0);
}

// NOLINTBEGIN(*-reserved-identifier, readability-identifier-naming, misc-use-internal-linkage)
extern "C" {
ssize_t __real_pwrite(int file, const void* data, size_t bytes, off_t offset);
int __real_fallocate(int file, int mode, off_t offset, off_t bytes);
int __real_linkat(int from_folder, const char* from, int to_folder, const char* to, int flags);
int __real_posix_memalign(void** memory, size_t alignment, size_t bytes);
void* __real__Znwm(size_t bytes);

ssize_t __wrap_pwrite(int file, const void* data, size_t bytes, off_t offset) {
  return is_disk_full() ? -1 : __real_pwrite(file, data, bytes, offset);
}

int __wrap_fallocate(int file, int mode, off_t offset, off_t bytes) {
  return is_disk_full() ? -1 : __real_fallocate(file, mode, offset, bytes);
}

// No test outlives a power cut, and sweeps would spend their time here.
int __wrap_fdatasync(int /*file*/) { return is_disk_full() ? -1 : 0; }

int __wrap_linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) {
  return is_disk_full() ? -1 : __real_linkat(from_folder, from, to_folder, to, flags);
}

int __wrap_posix_memalign(void** memory, size_t alignment, size_t bytes) {
  return is_due(arena_fault) ? ENOMEM : __real_posix_memalign(memory, alignment, bytes);
}

void* __wrap__Znwm(size_t bytes) {
  if (is_due(new_fault)) throw std::bad_alloc();
  return __real__Znwm(bytes);
}
}
// NOLINTEND(*-reserved-identifier, readability-identifier-naming, misc-use-internal-linkage)

}  // namespace einfold
