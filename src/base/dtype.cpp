#include "base/dtype.h"

#include <algorithm>
#include <array>

#include "base/errors.h"

namespace einfold {
namespace {

struct Traits {
  std::string_view name;
  Index size;
  Kind kind;
  int digits;  // binary digits that it holds exactly
};

constexpr std::array<Traits, dtype_count> all_traits{{
    {"bool", 1, Kind::boolean, 1},
    {"int8", 1, Kind::signed_integer, 7},
    {"int16", 2, Kind::signed_integer, 15},
    {"int32", 4, Kind::signed_integer, 31},
    {"int64", 8, Kind::signed_integer, 63},
    {"uint8", 1, Kind::unsigned_integer, 8},
    {"uint16", 2, Kind::unsigned_integer, 16},
    {"uint32", 4, Kind::unsigned_integer, 32},
    {"uint64", 8, Kind::unsigned_integer, 64},
    {"float16", 2, Kind::real, 11},
    {"bfloat16", 2, Kind::real, 8},
    {"float32", 4, Kind::real, 24},
    {"float64", 8, Kind::real, 53},
    {"complex64", 8, Kind::complex, 24},
    {"complex128", 16, Kind::complex, 53},
}};

const Traits& traits_of(DType dtype) {
  const auto number = static_cast<size_t>(dtype);
  if (number >= all_traits.size()) fail_type("there is no element type number ", number, ".");
  return all_traits[number];
}

bool casts_safely(DType from, DType to) {
  if (kind_of(from) > kind_of(to)) return false;
  if (from == DType::bfloat16 && to == DType::float16) return false;  // its range is wider
  // NumPy counts 64-bit integers as safe in float64.
  const bool to_double = to == DType::float64 || to == DType::complex128;
  return to_double || traits_of(from).digits <= traits_of(to).digits;
}

}  // namespace

Index size_of(DType dtype) { return traits_of(dtype).size; }
std::string_view name_of(DType dtype) { return traits_of(dtype).name; }
Kind kind_of(DType dtype) { return traits_of(dtype).kind; }

DType parse_dtype(std::string_view name) {
  const std::string wanted = lowercase(trim(name));
  std::vector<std::string_view> names;
  for (const Traits& traits : all_traits) {
    if (traits.name == wanted) return static_cast<DType>(names.size());
    names.push_back(traits.name);
  }
  fail_type("the element type '", name, "' is not supported. Use one of: ", join(names, ", "), ".");
}

bool can_cast(DType from, DType to, Casting casting) {
  if (from == to || casting == Casting::unsafe) return true;
  if (casting == Casting::same_kind) return kind_of(from) <= kind_of(to);
  return casting == Casting::safe && casts_safely(from, to);
}

DType promote(std::span<const DType> dtypes) {
  using enum DType;
  for (const DType candidate : {boolean, uint8, int8, uint16, int16, uint32, int32, uint64, int64,
                                float16, bfloat16, float32, float64, complex64}) {
    const auto fits = [&](DType dtype) { return casts_safely(dtype, candidate); };
    if (std::ranges::all_of(dtypes, fits)) return candidate;
  }
  return complex128;
}

}  // namespace einfold
