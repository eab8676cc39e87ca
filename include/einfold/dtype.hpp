// Element types, named as in NumPy.
#pragma once

#include <cstdint>
#include <string_view>

#include "einfold/einfold.h"

namespace einfold {

enum class DType : std::uint8_t {
  boolean = EINFOLD_BOOL,
  int8 = EINFOLD_INT8,
  int16 = EINFOLD_INT16,
  int32 = EINFOLD_INT32,
  int64 = EINFOLD_INT64,
  uint8 = EINFOLD_UINT8,
  uint16 = EINFOLD_UINT16,
  uint32 = EINFOLD_UINT32,
  uint64 = EINFOLD_UINT64,
  float16 = EINFOLD_FLOAT16,
  bfloat16 = EINFOLD_BFLOAT16,
  float32 = EINFOLD_FLOAT32,
  float64 = EINFOLD_FLOAT64,
  complex64 = EINFOLD_COMPLEX64,
  complex128 = EINFOLD_COMPLEX128,
};

EINFOLD_API std::int64_t size_of(DType dtype);
EINFOLD_API std::string_view name_of(DType dtype);
EINFOLD_API DType parse_dtype(std::string_view name);

}  // namespace einfold
