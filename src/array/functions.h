// The elementwise functions: their names, and NumPy's rules for their types.
#pragma once

#include "array/view.h"
#include "base/formula.h"

namespace einfold::arrays {

// How the type in which a function computes follows from that of its operands.
enum class Rule : std::uint8_t {
  same,
  numeric,    // but not bool
  counting,   // bool counts as int8
  bits,       // bool and integers
  shift,      // integers
  floating,   // integers become the smallest float that holds them
  quotient,   // integers become float64
  magnitude,  // a complex number gives a real one
  comparison,
  test,        // of one operand; it gives bool, as a comparison does
  float_test,  // the same, on floats
  logical,
  choice,  // the first operand is a condition
};

// How a function departs from its plain `op`, such as by swapping the operands.
enum class Form : std::uint8_t {
  plain,
  swapped,
  identity,
  square,
  reciprocal,
  conjugate,
  inverse,
  is_nan,
  is_infinite,
  is_finite
};

struct Function {
  std::string_view name;
  int arity;
  Rule rule;
  formula::Op op;
  bool takes_complex;
  Form form = Form::plain;
};

inline constexpr int most_arity = 3;

std::span<const Function> all_functions();
const Function& find_function(std::string_view name);

std::string_view reduction_name(Reduction reduction);
Reduction find_reduction(std::string_view name);

inline constexpr Function copy_function{"copy",        1, Rule::same, formula::Op::copy, true,
                                        Form::identity};
inline constexpr Function random_function{"random", 3, Rule::shift, formula::Op::random, false};

void check_arity(const Function& function, int operands);

DType common_type(std::span<const View> operands);

// Throws if a weak integer does not fit the type.
void check_range(const View& operand, DType dtype);

struct Signature {
  DType computed;
  DType result;
};

// The types in which the function computes and returns. Also casts the weak operands in place.
Signature resolve(const Function& function, std::span<View> operands);

inline bool is_integral(DType dtype) { return kind_of(dtype) < Kind::real; }

}  // namespace einfold::arrays
