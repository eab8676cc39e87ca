#include "array/lowering.h"

#include <bit>
#include <cmath>
#include <numbers>

namespace einfold::arrays {
namespace {

using formula::Op;
using formula::Type;
using formula::Word;
using Name = Draft::Name;

bool is_short(DType dtype) { return accumulator_of(dtype) != dtype; }
bool has_parts(DType dtype) { return kind_of(dtype) == Kind::complex; }

// Cuts an integer to the width of its type, or rounds a word of `type` to a 16-bit float.
Name narrowed(Draft& draft, Name word, DType dtype, Type type) {
  if (is_short(dtype)) {
    return draft.emit(dtype == DType::float16 ? Op::round_to_float16 : Op::round_to_bfloat16, type,
                      word);
  }
  const Index spare_bits = 64 - (8 * size_of(dtype));
  if (!is_integral(dtype) || dtype == DType::boolean || spare_bits == 0) return word;
  if (kind_of(dtype) == Kind::unsigned_integer) {
    return draft.emit(Op::bit_and, Type::integer, word, draft.constant(~Word{0} >> spare_bits));
  }
  const Name count = draft.constant(spare_bits);
  return draft.emit(Op::shift_right, Type::integer,
                    draft.emit(Op::shift_left, Type::integer, word, count), count);
}

// Emits the instructions of one function, in the type that the function computes in.
class Lowerer {
 public:
  Lowerer(Draft& draft, DType dtype) : draft_(draft), dtype_(dtype), type_(word_type(dtype)) {}

  Value unary_or_binary(const Function& function, Value a, Value b) {
    switch (function.form) {
      case Form::identity: return a;
      case Form::conjugate:
        return has_parts(dtype_) ? Value(dtype_, {a.real, emit(Op::negative, a.imag)}) : a;
      case Form::swapped: return compare(function.op, b, a);
      case Form::reciprocal: {
        Value one = lower_number(draft_, 1, dtype_);
        if (has_parts(dtype_))
          one.imag = number(-0.0);  // so that the result is across the real axis
        return arithmetic(Op::divide, one, a);
      }
      case Form::inverse: return arithmetic(Op::bit_xor, a, lower_number(draft_, -1, dtype_));
      case Form::is_nan:
      case Form::is_infinite:
      case Form::is_finite: return test(function, a);
      default: break;
    }
    if (function.rule == Rule::comparison) return compare(function.op, a, b);
    if (function.op == Op::signbit) return {DType::boolean, emit(Op::signbit, a.real)};
    return arithmetic(function.op, a, b);
  }

  Value choose(Name condition, Value a, Value b) {
    const Name real = draft_.emit(Op::select, type_, condition, a.real, b.real);
    if (!has_parts(dtype_)) return {dtype_, real};
    return {dtype_, {real, draft_.emit(Op::select, type_, condition, a.imag, b.imag)}};
  }

 private:
  Name emit(Op op, Name a) { return draft_.emit(op, type_, a); }
  Name emit(Op op, Name a, Name b) { return draft_.emit(op, type_, a, b); }
  Name join(Op op, Name a, Name b) { return draft_.emit(op, Type::integer, a, b); }
  Name number(double value) { return lower_number(draft_, value, accumulator_of(dtype_)).real; }

  Value test(const Function& function, Value a) {
    const bool wants_finite = function.form == Form::is_finite;
    if (is_integral(dtype_)) return {DType::boolean, draft_.constant(wants_finite ? 1 : 0)};
    const auto one = [&](Name word) {
      if (function.form == Form::is_nan) return emit(Op::not_equal, word);
      return emit(function.op, emit(Op::absolute, word), number(HUGE_VAL));
    };
    const Name real = one(a.real);
    if (!has_parts(dtype_)) return {DType::boolean, real};
    return {DType::boolean, join(wants_finite ? Op::bit_and : Op::bit_or, real, one(a.imag))};
  }

  // Complex numbers are ordered by their real parts, and then by their imaginary parts.
  Value compare(Op op, Value a, Value b) {
    if (!has_parts(dtype_)) return {DType::boolean, emit(op, a.real, b.real)};
    const Name by_imag = emit(op, a.imag, b.imag);
    if (op == Op::not_equal)
      return {DType::boolean, join(Op::bit_or, by_imag, emit(op, a.real, b.real))};
    const Name tied = join(Op::bit_and, by_imag, emit(Op::equal, a.real, b.real));
    if (op == Op::equal) return {DType::boolean, tied};
    const Name has_order = join(Op::bit_and, emit(Op::equal, a.imag), emit(Op::equal, b.imag));
    return {DType::boolean,
            join(Op::bit_or, tied, join(Op::bit_and, has_order, emit(Op::less, a.real, b.real)))};
  }

  Value arithmetic(Op op, Value a, Value b) {
    if (has_parts(dtype_)) return on_complex(op, a, b);
    if (is_integral(dtype_)) {
      const bool is_bool = dtype_ == DType::boolean;
      if (op == Op::floor || op == Op::ceil || op == Op::trunc) return a;
      if (op == Op::fmin) op = Op::minimum;
      if (op == Op::fmax || (is_bool && op == Op::add)) op = Op::maximum;
    }
    if (op == Op::nextafter && is_short(dtype_)) return next_short(a.real, b.real);
    const Name word = emit(op, a.real, b.real);
    const bool is_exact = (op >= Op::minimum && op <= Op::bit_xor) || op == Op::shift_right;
    return {dtype_, is_exact ? word : narrowed(draft_, word, dtype_, type_)};
  }

  // A step of a little more than half the gap between neighbours rounds to the next one.
  Value next_short(Name from, Name to) {
    const bool is_half = dtype_ == DType::float16;
    const Name limit = number(is_half ? 0x1p16 : 0x1.fep127);
    const Name size = emit(Op::minimum, emit(Op::absolute, from), limit);
    const Name step =
        emit(Op::maximum, emit(Op::multiply, size, number(is_half ? 0x1.08p-11 : 0x1.08p-8)),
             number(is_half ? 0x1p-24 : 0x1p-133));
    const Name sign = emit(Op::sign, emit(Op::subtract, to, from));
    const Name start = emit(Op::copysign, size, from);
    const Name moved =
        narrowed(draft_, emit(Op::add, start, emit(Op::multiply, step, sign)), dtype_, type_);
    return choose(emit(Op::equal, from, to), {dtype_, from},
                  {dtype_, emit(Op::copysign, moved,
                                draft_.emit(Op::select, type_, emit(Op::equal, moved, number(0)),
                                            from, moved))});
  }

  Value each_part(Op op, Value a, Draft::Names b) {
    return {dtype_, {emit(op, a.real, b.first), emit(op, a.imag, b.second)}};
  }
  Value scaled(Value a, double factor) {
    return each_part(Op::multiply, a, {number(factor), number(factor)});
  }
  Value times_i(Value a) { return {dtype_, {emit(Op::negative, a.imag), a.real}}; }
  Value over_i(Value a) { return {dtype_, {a.imag, emit(Op::negative, a.real)}}; }

  Value in_pairs(Op op, Value a, Value b) {
    const Value first = lower_cast(draft_, a, DType::complex128);
    const Value second = lower_cast(draft_, b, DType::complex128);
    const Draft::Names result = draft_.emit_pair(op, Type::complex, first.words(), second.words());
    return lower_cast(draft_, {DType::complex128, result}, dtype_);
  }
  Value in_pairs(Op op, Value a) { return in_pairs(op, a, a); }

  Value on_complex(Op op, Value a, Value b) {
    switch (op) {
      case Op::add:
      case Op::subtract:
      case Op::negative:
      case Op::rint: return each_part(op, a, b.words());
      case Op::multiply: {
        const Value straight = each_part(op, a, b.words());
        const Value crossed = each_part(op, a, {b.imag, b.real});
        return {dtype_,
                {emit(Op::subtract, straight.real, straight.imag),
                 emit(Op::add, crossed.real, crossed.imag)}};
      }
      case Op::absolute: return {real_type_of(dtype_), emit(Op::hypot, a.real, a.imag)};
      case Op::sin: return over_i(in_pairs(Op::sinh, times_i(a)));
      case Op::tan: return over_i(in_pairs(Op::tanh, times_i(a)));
      case Op::atan: return over_i(in_pairs(Op::atanh, times_i(a)));
      case Op::asinh: return over_i(in_pairs(Op::asin, times_i(a)));
      case Op::cos: return in_pairs(Op::cosh, times_i(a));
      case Op::exp2: return in_pairs(Op::exp, scaled(a, std::numbers::ln2));
      case Op::log2: return scaled(in_pairs(Op::log, a), std::numbers::log2e);
      case Op::log10: return scaled(in_pairs(Op::log, a), std::numbers::log10e);
      default: return in_pairs(op, a, b);
    }
  }

  Draft& draft_;
  DType dtype_;
  Type type_;
};

// A negative number is less than any unsigned one, whatever its bits say.
Value compare_mixed(Draft& draft, const Function& function, std::span<const Value> operands,
                    Value by_bits) {
  for (int side = 0; side < 2; ++side) {
    if (kind_of(operands[side].dtype) != Kind::signed_integer) continue;
    const bool is_smaller_side = (side == 0) != (function.form == Form::swapped);
    const bool holds =
        function.op == Op::not_equal || (function.op != Op::equal && is_smaller_side);
    const Name is_negative =
        draft.emit(Op::less, Type::integer, operands[side].real, draft.constant(0));
    return {DType::boolean, draft.emit(Op::select, Type::integer, is_negative,
                                       draft.constant(holds ? 1 : 0), by_bits.real)};
  }
  return by_bits;
}

}  // namespace

Type word_type(DType dtype) {
  if (is_integral(dtype)) return dtype == DType::uint64 ? Type::natural : Type::integer;
  return real_type_of(dtype) == DType::float64 ? Type::real : Type::single;
}

Value lower_constant(Draft& draft, const View& constant, DType dtype) {
  const View cast = cast_constant(constant, dtype);
  if (is_integral(dtype)) return {dtype, draft.constant(constant_as<Word>(cast, DType::uint64))};
  const auto number = constant_as<std::complex<double>>(cast, DType::complex128);
  const auto word = [&](double part) {
    return draft.constant(word_type(dtype) == Type::real
                              ? std::bit_cast<Word>(part)
                              : std::bit_cast<std::uint32_t>(static_cast<float>(part)));
  };
  return {dtype, {word(number.real()), word(has_parts(dtype) ? number.imag() : number.real())}};
}

Value lower_number(Draft& draft, double number, DType dtype) {
  View constant({}, DType::float64);
  std::memcpy(constant.constant->bytes.data(), &number, sizeof number);
  return lower_constant(draft, constant, dtype);
}

Value lower_cast(Draft& draft, Value value, DType dtype) {
  if (value.dtype == dtype) return value;
  const Type from = word_type(value.dtype);
  if (dtype == DType::boolean) {
    const Name real = draft.emit(Op::not_equal, from, value.real, draft.constant(0));
    if (!has_parts(value.dtype)) return {dtype, real};
    const Name imag = draft.emit(Op::not_equal, from, value.imag, draft.constant(0));
    return {dtype, draft.emit(Op::bit_or, Type::integer, real, imag)};
  }
  if (is_integral(dtype)) {
    if (can_cast(value.dtype, dtype, Casting::safe)) return {dtype, value.real};
    const Name whole =
        is_integral(value.dtype) ? value.real : draft.emit(Op::to_integer, from, value.real);
    return {dtype, narrowed(draft, whole, dtype, Type::integer)};
  }
  const auto convert = [&](Name word, Type to) {
    return from == to ? word
                      : draft.emit(to == Type::real ? Op::to_real : Op::to_single, from, word);
  };
  if (is_short(dtype)) {
    const Type wide = from == Type::single ? from : Type::real;
    return {dtype, narrowed(draft, convert(value.real, wide), dtype, wide)};
  }
  const Name real = convert(value.real, word_type(dtype));
  if (!has_parts(dtype)) return {dtype, real};
  return {
      dtype,
      {real, has_parts(value.dtype) ? convert(value.imag, word_type(dtype)) : draft.constant(0)}};
}

Value lower(Draft& draft, const Function& function, DType dtype, std::span<const Value> operands) {
  Lowerer lowerer(draft, dtype);
  if (function.op == Op::random) {
    return {dtype, draft.emit(Op::random, Type::natural, operands[0].real, operands[1].real,
                              operands[2].real)};
  }
  if (function.op == Op::select) {
    const Name condition = lower_cast(draft, operands[0], DType::boolean).real;
    const Value first = lower_cast(draft, operands[1], dtype);
    return lowerer.choose(condition, first, lower_cast(draft, operands[2], dtype));
  }
  const Value a = lower_cast(draft, operands[0], dtype);
  const Value b = operands.size() > 1 ? lower_cast(draft, operands[1], dtype) : a;
  const Value result = lowerer.unary_or_binary(function, a, b);
  const bool may_be_mixed = function.rule == Rule::comparison && dtype == DType::uint64;
  return may_be_mixed ? compare_mixed(draft, function, operands, result) : result;
}

}  // namespace einfold::arrays
