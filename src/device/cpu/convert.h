// Copies between any strides and element types.
#pragma once

#include "device/cpu/kernels.h"

namespace einfold::cpu {

// Strides are in elements. Neither pointer has to be aligned.
using RowConverter = void (*)(const std::byte* source, Index source_stride, std::byte* target,
                              Index target_stride, Index count);
RowConverter row_converter(DType from, DType to);

Routine make_convert(const KernelSpec& spec);
Routine make_zero(const KernelSpec& spec);

}  // namespace einfold::cpu
