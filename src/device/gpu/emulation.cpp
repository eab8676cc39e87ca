#include "device/gpu/emulation.h"

#include <algorithm>

namespace einfold::gpu {
namespace {

// cuBLAS pads rows and columns to the first, and terms to the second.
constexpr Index emulated_side = 1024;
constexpr Index emulated_depth = 128;

constexpr Index most_emulated_extent = 4096;

// A slow card does this many multiplications in about a millisecond.
constexpr Index least_emulated_volume = Index{1} << 28;

}  // namespace

// Up to 79 bits make 10 pieces. Each has a byte for an operand's element, and four for a result's.
Index emulation_bytes(const GemmBlock& block, DType dtype) {
  constexpr Index pieces = 10;
  const Index parts = kind_of(dtype) == Kind::complex ? 2 : 1;
  const Index m = parts * round_up(block.m, emulated_side);
  const Index n = parts * round_up(block.n, emulated_side);
  const Index operands = (m + n) * ((pieces * round_up(block.k, emulated_depth)) + 4);
  return ((operands + (4 * pieces * m * n)) / 4 * 5) + (128 * MiB);
}

std::optional<GemmBlock> emulated_block(const GemmForm& form, DType dtype, Index workspace_bytes) {
  if (real_type_of(dtype) != DType::float64 ||
      std::min({form.m, form.n, form.k}) < emulated_depth ||
      form.m * form.n < least_emulated_volume / form.k) {
    return std::nullopt;
  }
  GemmBlock block{form.m, form.n, form.k};
  while (true) {
    Index& side = block.m > block.n ? block.m : block.n;
    Index& longest = block.k > side ? block.k : side;
    if (longest <= most_emulated_extent && emulation_bytes(block, dtype) <= workspace_bytes)
      return block;
    if (longest <= emulated_side) return std::nullopt;
    longest = round_up(ceil_div(longest, 2), emulated_side);
  }
}

}  // namespace einfold::gpu
