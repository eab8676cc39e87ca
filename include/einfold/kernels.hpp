// Users' own kernels, launched over the tiles of arrays on all devices and ranks, within the
// budgets. See docs/user-kernels.md.
//
//   const kernels::Module module({"heat.so", "heat.fatbin"});
//   kernels::launch(module, "diffuse", {kernels::read(u, {1}), kernels::write(v)}, {0.2});
#pragma once

#include <functional>
#include <memory>

#include "einfold/array.hpp"
#include "einfold/tile.h"

namespace einfold::kernels {

using arrays::Extents;

// Kernels that were compiled apart from einfold. Each file is a build of the same kernels: a shared
// library, a cubin, a fatbin, PTX or an AMD code object. Each device of a launch loads the first
// that suits it, and only once. Copies of a Module share the loaded code. It is thread-safe.
class EINFOLD_API Module {
 public:
  explicit Module(const std::vector<std::string>& paths);

  // The devices that have loaded this module so far, in the order of loading.
  std::vector<std::string> devices() const;

 private:
  friend class LoadedKernel;
  struct State;
  std::shared_ptr<State> state_;
};

// An array, and what the kernel does with it.
struct Operand {
  Array array;
  bool is_read;
  bool is_written;
  Extents halo{};
};

// An input may be broadcast, and may overlap an output: the kernel reads the old values. The halo
// is how many neighbours a tile reads on both sides, for each axis or as one number for all.
inline Operand read(Array array, Extents halo = {}) {
  return {std::move(array), true, false, std::move(halo)};
}

// The kernel sets every element of its tile, and reads none before that.
inline Operand write(Array array) { return {std::move(array), false, true}; }

inline Operand update(Array array) { return {std::move(array), true, true}; }

struct Parameter : einfold_tile_parameter {
  template <class T>
    requires std::is_arithmetic_v<T>
  Parameter(T number) : einfold_tile_parameter{static_cast<double>(number), 0} {
    if (std::is_integral_v<T> || (real >= -0x1p63 && real < 0x1p63)) {
      integer = static_cast<std::int64_t>(number);
    }
  }
};

struct Geometry {
  // A whole tile's shape, in which 0 means all of an axis. Such tiles are dealt to all devices in
  // turn. If it is empty, tiles and devices are chosen as for any operation on arrays.
  Extents tile{};

  // On a GPU. With no count of blocks there is a thread for each position, up to 2^31 of them.
  int threads = 256;
  int blocks = 0;
  int shared_bytes = 0;
};

// Both forms of launch() are complete on return, and use the options of the thread's arrays::Scope.
// If a kernel or a device fails on the way, the written arrays are partly old and partly new.
EINFOLD_API void launch(const Module& module, const std::string& kernel,
                        const std::vector<Operand>& operands,
                        const std::vector<Parameter>& parameters = {},
                        const Geometry& geometry = {});

// Runs `function` on the calling thread, whatever the devices. It may throw, but not use Arrays.
EINFOLD_API void launch(const std::function<void(const einfold_tile&)>& function,
                        const std::vector<Operand>& operands, const Extents& tile = {});

}  // namespace einfold::kernels
