// NumPy's rules for element types: promotion and casting.
#pragma once

#include <span>

#include "base/sizes.h"
#include "einfold/dtype.hpp"

namespace einfold {

inline constexpr int dtype_count = EINFOLD_COMPLEX128 + 1;

// In the order in which a "same_kind" cast may go.
enum class Kind : std::uint8_t { boolean, unsigned_integer, signed_integer, real, complex };
enum class Casting : std::uint8_t { no, equiv, safe, same_kind, unsafe };

Kind kind_of(DType dtype);
bool can_cast(DType from, DType to, Casting casting);

// The smallest type to which all of `dtypes` cast safely.
DType promote(std::span<const DType> dtypes);

// The type in which sums are kept: 16-bit floats would lose them.
inline DType accumulator_of(DType dtype) {
  return dtype == DType::float16 || dtype == DType::bfloat16 ? DType::float32 : dtype;
}

inline DType real_type_of(DType dtype) {
  if (dtype == DType::complex64) return DType::float32;
  return dtype == DType::complex128 ? DType::float64 : dtype;
}

inline bool is_blas_type(DType dtype) { return dtype >= DType::float32; }

}  // namespace einfold
