// NumPy's functions and casts, in any type, as instructions on the few types that registers hold.
#pragma once

#include "array/draft.h"
#include "array/functions.h"

namespace einfold::arrays {

// One element, whose words hold a value of its type exactly.
struct Value {
  DType dtype;
  Draft::Name real;
  Draft::Name imag;  // equals `real`, unless the type is complex

  Value(DType type, Draft::Name word) : dtype(type), real(word), imag(word) {}
  Value(DType type, Draft::Names words) : dtype(type), real(words.first), imag(words.second) {}
  Draft::Names words() const { return {real, imag}; }
};

// The register type of a value, or of each part of a complex value.
formula::Type word_type(DType dtype);

Value lower_constant(Draft& draft, const View& constant, DType dtype);
Value lower_number(Draft& draft, double number, DType dtype);
Value lower_cast(Draft& draft, Value value, DType dtype);

// Emits the function in `dtype`, casting the operands. Constants should have that type already.
Value lower(Draft& draft, const Function& function, DType dtype, std::span<const Value> operands);

}  // namespace einfold::arrays
