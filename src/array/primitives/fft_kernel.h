// Fourier transforms of lines in host memory, by pocketfft.
#pragma once

#include "base/dtype.h"
#include "einfold/array_algorithms.hpp"

namespace einfold::arrays {

// Along the last axis. The shape is that of the real side, if there is one.
struct FftBatch {
  Fourier kind;
  DType real_type;
  Extents shape;
  const std::byte* in;
  Extents in_strides;  // in elements
  std::byte* out;
  Extents out_strides;
  double scale;
};

void fft_on_host(const FftBatch& batch);

// At least what that allocates, for one line or for several.
Index fft_workspace_bytes(Index length, DType real_type, bool has_several);

}  // namespace einfold::arrays
