// A tensor that the caller's own code reads and writes, a box at a time: a dataset of some library,
// or values that are computed when asked for. docs/stores.md has the whole story.
//
//   const Tensor hilbert = tensor_of({.shape = {n, n}, .read = fill_box});
#pragma once

#include <functional>
#include <span>

#include "einfold/tensor.hpp"

namespace einfold {

// Its functions are called one at a time, on the thread that called einfold, and never for an empty
// box. `data` holds the box's elements in C order. What they throw ends the call, and reaches its
// caller.
struct Store {
  using Indices = std::span<const std::int64_t>;

  DType dtype = DType::float64;
  std::vector<std::int64_t> shape{};
  // The shape of the pieces that it unpacks as a whole, if it has any. Boxes then follow them.
  std::vector<std::int64_t> chunks{};

  // An operand needs the first, and a result the second. A result is never read, but for a beta.
  std::function<void(Indices origin, Indices extents, void* data)> read{};
  std::function<void(Indices origin, Indices extents, const void* data)> write{};

  // The same for all stores that may hold the same elements, so that a result can replace an
  // operand. For data in a file, it is the file's path, and after a colon the dataset's name.
  std::string identity{};
};

// It serves wherever a file does. Throws if the chunks do not suit the shape.
EINFOLD_API Tensor tensor_of(Store store);

}  // namespace einfold
