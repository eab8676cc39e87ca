// A view of the caller's data: in host memory, on a GPU, in a file or in a store. It owns
// none of the data.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "einfold/dtype.hpp"

namespace einfold {

enum class Place : std::uint8_t {
  host = EINFOLD_HOST,
  file = EINFOLD_FILE,
  cuda = EINFOLD_CUDA,
  sim = EINFOLD_SIM,
  hip = EINFOLD_HIP,
};

// Which exchanges of a tensor's axes leave it as it is.
struct Symmetry {
  std::vector<std::vector<int>>
      groups{};                   // each of adjacent axes, in any order of which it is equal
  bool exchanges_groups = false;  // it has two groups of one shape, which may trade places

  bool operator==(const Symmetry&) const = default;
};

struct Tensor {
  // The element at index (0, ..., 0). Operands are only read, unless the result overlaps them.
  // Null, with no path either, describes a tensor to plan for.
  const void* data = nullptr;
  DType dtype = DType::float64;
  std::vector<std::int64_t> shape{};
  std::vector<std::int64_t> strides{};  // in elements, of any sign; empty means C order
  Place place = Place::host;
  int device = 0;      // the ordinal, for a place that is a GPU
  std::string path{};  // for Place::file

  // If both are set, the tensor is this rank's block of a larger one, at `origin` (see ranks.hpp).
  std::vector<std::int64_t> whole_shape{};
  std::vector<std::int64_t> origin{};

  bool conjugated = false;  // an operand that stands for its complex conjugate

  // For Place::file with no path: what holds the elements. tensor_of() in store.hpp sets it.
  struct Backing;
  std::shared_ptr<const Backing> backing{};

  Symmetry symmetry{};  // that an operand is promised to have

  bool is_block() const { return !whole_shape.empty(); }
};

// An operand in a file, such as "a.npy", "a.npz:x", "a.h5:/x", "a.mtx" or "a.csv". No data is kept.
EINFOLD_API Tensor input_file(const std::string& path);

// A result to be written as a .npy file, in C order and with the result's own shape and type.
inline Tensor output_file(const std::string& path) { return {.place = Place::file, .path = path}; }

}  // namespace einfold
