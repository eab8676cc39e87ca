// What a GPU's plug-in tells the doctor, and how it times work for a trace.
#pragma once

#include <array>
#include <string_view>

#include "base/sizes.h"
#include "einfold/plugin.h"

namespace einfold {

// Text that crosses a table. What does not fit is cut off.
template <size_t Size>
struct FixedText {
  std::array<char, Size> letters{};

  FixedText& operator=(std::string_view text) {
    letters = {};
    text.copy(letters.data(), Size - 1);
    return *this;
  }
  const char* c_str() const { return letters.data(); }
};

struct RuntimeFacts {
  // As 1000 * major + minor. The driver's is the latest runtime that it knows, or 0 without one.
  int runtime_version = 0;
  int driver_version = 0;
  FixedText<256> architectures;  // those of the build
};

struct LibraryFacts {
  FixedText<32> name;
  FixedText<64> purpose;  // what cannot be done without it
  FixedText<32> version;
  FixedText<4096> path;
};

struct CodeFacts {
  FixedText<32> architecture;
  bool is_native = false;  // or else the driver compiles it for this GPU at every start
};

}  // namespace einfold

// NOLINTNEXTLINE(readability-identifier-naming)
struct einfold_probe_table {
  // Works even where no driver is installed.
  void (*describe_runtime)(einfold::RuntimeFacts* facts);

  // Loads one of the vendor's libraries. The name and the purpose are given even if that fails.
  int library_count;
  int (*describe_library)(int index, einfold::LibraryFacts* facts);

  // Fails if the plug-in has no code that this GPU can run. The architecture is given even then.
  int (*describe_code)(int ordinal, einfold::CodeFacts* facts);
  int (*can_access_peer)(int ordinal, int peer, bool* can);

  // A timed event notes when its queue reaches it. seconds_between() needs two that were reached.
  int (*timed_event_create)(int ordinal, void** event);
  int (*seconds_between)(void* first, void* second, double* seconds);

  // Nested ranges of the calling thread, for the vendor's profiler. All NULL if it has none.
  bool (*is_profiled)();
  void (*push_range)(const char* name);
  void (*pop_range)();

  // The allocations, pinnings, queues, events and kernels that exist. NULL but for simulated GPUs.
  einfold::Index (*count_handles)();
};
