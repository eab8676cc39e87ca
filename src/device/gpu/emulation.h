// cuBLAS 13.1 can compute a float64 product from 8-bit pieces on the tensor cores. It looks at the
// exponents first, and multiplies natively where the pieces would lose accuracy.
//
// With too little workspace it would allocate more by itself, outside the budget. So a product is
// cut into blocks that are known to fit.
#pragma once

#include <optional>

#include "base/gemm_form.h"

namespace einfold::gpu {

// It holds a block of order 2048 in float64, and of 1024 in complex128.
inline constexpr Index most_emulation_workspace = 512 * MiB;

struct GemmBlock {
  Index m, n, k;
};

// NVIDIA's bound on what a block of up to 8192 terms takes.
Index emulation_bytes(const GemmBlock& block, DType dtype);

// Nothing if the product is of another type, is too small to gain, or has too little workspace.
std::optional<GemmBlock> emulated_block(const GemmForm& form, DType dtype, Index workspace_bytes);

}  // namespace einfold::gpu
