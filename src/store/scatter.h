// Adds values to elements of a decoded file, in any order. It takes them in sorted batches, so that
// neighbours share one read and one write.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "store/array.h"

namespace einfold {

class Scatter {
 public:
  // The bits of an element of 8 bytes, or of a complex one's two parts.
  using Value = std::array<std::uint64_t, 2>;

  Scatter(const DecodedFile& target, DType dtype)
      : target_(target),
        parts_(size_of(dtype) / word_bytes),
        is_real_(kind_of(dtype) >= Kind::real) {}

  void add(Index element, Value value);
  void flush();

 private:
  static constexpr Index word_bytes = sizeof(std::uint64_t);

  struct Entry {
    Index word;
    std::uint64_t bits;
  };

  const DecodedFile& target_;
  Index parts_;
  bool is_real_;
  std::vector<Entry> batch_;
};

}  // namespace einfold
