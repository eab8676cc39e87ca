// Elementwise operations on lanes. Their meaning is that of base/formula_math.h.
#include <dlfcn.h>

#include <bit>

#include "base/formula_pairs.h"
#include "base/text.h"
#include "device/cpu/lanes/compiled.h"
#include "device/cpu/vector.h"

namespace einfold::cpu {
namespace {

using formula::Op;
using formula::Type;
using formula::Word;
using Flag = std::uint8_t;

template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;

template <class T>
[[gnu::noinline]] T one_lane(Op op, T x, T y) {
  if constexpr (std::is_floating_point_v<T>) {
    return formula::floating_function(op, x, y);
  } else {
    return static_cast<T>(formula::other_integer(op, std::is_signed_v<T>, static_cast<Word>(x),
                                                 static_cast<Word>(y)));
  }
}

// out = quick(a, b, a2) where holds(a, b, a2). The few other lanes are computed one by one.
template <class T, class Quick, class Holds>
void with_exceptions(const LaneWork& work, const Quick& quick, const Holds& holds) {
  constexpr Index group = group_of<T>;
  for (Index first = 0; first < work.count; first += group) {
    const T* a = lanes_from<T>(work.a, first);
    const T* b = lanes_from<T>(work.b, first);
    const T* c = lanes_from<T>(work.a2, first);
    std::array<T, group> results;
    BitsOf<T> exceptions = 0;
    EINFOLD_EACH_LANE
    for (Index i = 0; i < group; ++i) results[i] = quick(a[i], b[i], c[i]);
    EINFOLD_EACH_LANE
    for (Index i = 0; i < group; ++i) exceptions |= holds(a[i], b[i], c[i]) ? 0 : 1;
    for (Index i = 0; exceptions != 0 && i < std::min(group, work.count - first); ++i) {
      if (!holds(a[i], b[i], c[i])) results[i] = one_lane(work.op, a[i], b[i]);
    }
    std::memcpy(work.out + (first * sizeof(T)), results.data(), sizeof results);
  }
}

// Floats with digits to spare divide integers exactly. With one divisor for all lanes, a half is
// added, which keeps the product with the rounded reciprocal away from whole numbers.
template <class T, bool WantsQuotient>
void divide_integers(const LaneWork work) {
  using Real = std::conditional_t<sizeof(T) <= 2, float, double>;
  using Whole = std::conditional_t<sizeof(T) <= 2 || std::is_same_v<T, std::int32_t>, std::int32_t,
                                   std::int64_t>;
  using Bits = std::make_unsigned_t<Whole>;
  constexpr auto holds = [](T x, T y, T) {
    constexpr Word limit = Word{1} << 49U;
    constexpr Word bias = std::is_signed_v<T> ? limit : 0;
    const bool is_regular = static_cast<std::make_unsigned_t<T>>(static_cast<Bits>(y) + 1) > 1;
    if constexpr (sizeof(T) < 8) return is_regular;  // the divisor is neither 0 nor -1
    return ((static_cast<Word>(x) + bias) | (static_cast<Word>(y) + bias)) < 2 * limit &&
           is_regular;
  };
  const auto run = [&](const auto& quotient_of) {
    const auto quick = [&](T x, T y, T) {
      const Real near = quotient_of(static_cast<Real>(x), static_cast<Real>(y));
      const auto quotient =
          static_cast<Bits>(static_cast<Whole>(std::floor(holds(x, y, y) ? near : 0)));
      return static_cast<T>(
          WantsQuotient ? quotient : static_cast<Bits>(x) - (quotient * static_cast<Bits>(y)));
    };
    with_exceptions<T>(work, quick, holds);
  };
  if (work.b.step != 0) return run([](Real x, Real y) { return x / y; });
  const auto divisor = static_cast<Real>(*lanes_from<T>(work.b, 0));
  run([half = std::copysign(Real{0.5}, divisor), reciprocal = 1 / divisor](Real x, Real) {
    return (x + half) * reciprocal;
  });
}

// Those whose bits are the same for signed and unsigned integers. T is unsigned.
template <class T>
LaneLoop wrapping_loop(Op op, Index bytes) {
  using Wide = BitsOf<T>;
  const auto loop = [&](auto function) { return each_lane<T, T, T>(bytes, function); };
  switch (op) {
    case Op::add: return loop([](Wide x, Wide y, T) { return x + y; });
    case Op::subtract: return loop([](Wide x, Wide y, T) { return x - y; });
    case Op::multiply: return loop([](Wide x, Wide y, T) { return x * y; });
    case Op::negative: return loop([](Wide x, T, T) { return 0 - x; });
    case Op::bit_and: return loop([](T x, T y, T) { return x & y; });
    case Op::bit_or: return loop([](T x, T y, T) { return x | y; });
    case Op::bit_xor: return loop([](T x, T y, T) { return x ^ y; });
    case Op::shift_left:
      return loop([](Wide x, Wide y, T) { return y < 8 * sizeof(Wide) ? x << y : 0; });
    case Op::equal: return each_lane<Flag, T, T>(bytes, [](T x, T y, T) { return x == y; });
    case Op::not_equal: return each_lane<Flag, T, T>(bytes, [](T x, T y, T) { return x != y; });
    case Op::select:
      return each_lane<T, Flag, T>(bytes, [](Flag is_x, T x, T y) { return is_x != 0 ? x : y; });
    default: return nullptr;
  }
}

template <class T>
LaneLoop integer_loop(Op op, Index bytes) {
  using Bits = std::make_unsigned_t<T>;
  const auto loop = [&](auto function) { return each_lane<T, T, T>(bytes, function); };
  switch (op) {
    case Op::less: return each_lane<Flag, T, T>(bytes, [](T x, T y, T) { return x < y; });
    case Op::less_equal: return each_lane<Flag, T, T>(bytes, [](T x, T y, T) { return x <= y; });
    case Op::minimum: return loop([](T x, T y, T) { return std::min(x, y); });
    case Op::maximum: return loop([](T x, T y, T) { return std::max(x, y); });
    case Op::absolute:
      return loop([](T x, T, T) { return static_cast<Bits>(x > 0 ? Bits(x) : 0U - Bits(x)); });
    case Op::sign: return loop([](T x, T, T) { return x > 0 ? T{1} : T(x == 0 ? 0 : -1); });
    case Op::shift_right:
      return loop([](T x, T y, T) {
        constexpr Bits last = (8 * sizeof(T)) - 1;
        const T shifted = x >> std::min(Bits(y), last);
        return std::is_signed_v<T> || Bits(y) <= last ? shifted : T{0};
      });
    case Op::floor_divide:
      return compiled(bytes, [](const LaneWork& work) { divide_integers<T, true>(work); });
    case Op::remainder:
      return compiled(bytes, [](const LaneWork& work) { divide_integers<T, false>(work); });
    default: return wrapping_loop<Bits>(op, bytes);
  }
}

template <class T, Op Operation>
LaneLoop function_loop(Index bytes) {
  return each_lane<T, T, T>(
      bytes, [](T x, T y, T) { return formula::floating_function(Operation, x, y); });
}

template <class T>
void find_lengths(const LaneWork work) {
  constexpr auto squared = [](double x, double y) { return (x * x) + (y * y); };
  const auto holds = [&](T x, T y, T) {
    const auto size = std::bit_cast<Word>(std::fabs(x) + std::fabs(y) == 0 ? 1 : squared(x, y));
    constexpr auto least = std::bit_cast<Word>(0x1p-900);
    return size - least < std::bit_cast<Word>(0x1p900) - least;
  };
  with_exceptions<T>(
      work, [&](T x, T y, T) { return static_cast<T>(std::sqrt(squared(x, y))); }, holds);
}

template <class T>
LaneLoop floating_loop(Op op, Index bytes) {
  LaneLoop basic = nullptr;
  formula::visit_floating<T>(op, [&]<class Function>(T, Function) {
    using Result = std::invoke_result_t<Function, T, T>;
    using Out = std::conditional_t<std::is_integral_v<Result>, Flag, Result>;
    basic = each_lane<Out, T, T>(bytes, [](T x, T y, T) { return Function{}(x, y); });
    return true;
  });
  switch (op) {
    case Op::ceil: return function_loop<T, Op::ceil>(bytes);
    case Op::trunc: return function_loop<T, Op::trunc>(bytes);
    case Op::sign: return function_loop<T, Op::sign>(bytes);
    case Op::fmin: return function_loop<T, Op::fmin>(bytes);
    case Op::fmax: return function_loop<T, Op::fmax>(bytes);
    case Op::copysign: return function_loop<T, Op::copysign>(bytes);
    case Op::hypot: return compiled(bytes, [](const LaneWork& work) { find_lengths<T>(work); });
    case Op::select: return wrapping_loop<BitsOf<T>>(op, bytes);
    case Op::signbit:
      return each_lane<Flag, BitsOf<T>, T>(
          bytes, [](BitsOf<T> x, T, T) { return x >> ((8 * sizeof x) - 1); });
    case Op::to_integer:
      return each_lane<Index, T, T>(bytes, [](T x, T, T) { return formula::whole_part(x); });
    case Op::round_to_float16:
      return each_lane<float, T, T>(bytes,
                                    [](T x, T, T) { return formula::round_to_short<10>(x); });
    case Op::round_to_bfloat16:
      return each_lane<float, T, T>(bytes, [](T x, T, T) { return formula::round_to_short<7>(x); });
    case Op::scaled_multiply:
      return each_lane<T, T, T>(bytes, [](T x, T y, T) { return formula::scaled_product(x, y); });
    default: return basic;
  }
}

void divide_complex(const LaneWork work) {
  for (Index i = 0; i < work.count; ++i) {
    const auto at = [&](const Lanes& lanes) { return *lanes_from<double>(lanes, i); };
    const formula::Point result =
        formula::over({at(work.a), at(work.a2)}, {at(work.b), at(work.b2)});
    reinterpret_cast<double*>(work.out)[i] = result.x;
    reinterpret_cast<double*>(work.out2)[i] = result.y;
  }
}

// The scalar functions are exact wherever they can be, as in log10(1000) or 3 ** 5, and those on
// vectors are not. So a lane is computed again if its result is nearly a number of few digits, or
// if it raises such a number to a power.
template <class T, bool IsPower>
void correct_exact_results(const LaneWork work) {
  using Bits = BitsOf<T>;
  constexpr Bits last_digits = sizeof(T) == 4 && IsPower ? 0xFFF : 0x7FFF;
  constexpr Bits error = 4;  // units in the last place
  const auto holds = [](T x, T y, T result) {
    const Bits near = ((std::bit_cast<Bits>(result) + error - 1) & last_digits) / (2 * error);
    if constexpr (!IsPower) return near != 0;
    const Bits unlike_one = std::bit_cast<Bits>(y) ^ std::bit_cast<Bits>(T{1});
    return std::min(std::min(near, unlike_one), Bits{std::bit_cast<Bits>(x) & last_digits}) != 0;
  };
  with_exceptions<T>(work, [](T, T, T result) { return result; }, holds);
}

// A call with vectors as arguments must be compiled for their instruction set.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define EINFOLD_VECTOR_CALL(name, attribute, bytes)                      \
  attribute void name(const LaneWork& work) {                            \
    using V = Vector<double, (bytes) / 8>;                               \
    const Index end = work.count * (work.type == Type::real ? 8 : 4);    \
    const bool is_binary = work.op == Op::power || work.op == Op::atan2; \
    for (Index at = 0; at < end; at += (bytes)) {                        \
      V x;                                                               \
      V y;                                                               \
      std::memcpy(&x, work.a.data + (at * work.a.step), bytes);          \
      std::memcpy(&y, work.b.data + (at * work.b.step), bytes);          \
      x = is_binary ? reinterpret_cast<V (*)(V, V)>(work.function)(x, y) \
                    : reinterpret_cast<V (*)(V)>(work.function)(x);      \
      std::memcpy(work.out + at, &x, bytes);                             \
    }                                                                    \
  }

EINFOLD_VECTOR_CALL(call_baseline, , 16)
// Clang passes wider vectors in memory, whatever the function's target, and the library expects
// them in registers.
#if defined(__x86_64__) && !defined(__clang__)
#define EINFOLD_WIDE_CALLS
EINFOLD_VECTOR_CALL(call_avx2, EINFOLD_AVX2, 32)
EINFOLD_VECTOR_CALL(call_avx512, EINFOLD_AVX512, 64)
#endif
// NOLINTEND(bugprone-macro-parentheses)

// The C library's functions on vectors, for singles and for reals. They are null where it has none.
struct VectorLibrary {
  LaneLoop call;
  std::array<std::array<void*, 2>, static_cast<size_t>(Op::hypot)> functions{};
};

VectorLibrary load_vector_library(LaneLoop call, char isa_letter, Index bytes) {
  VectorLibrary found{call};
  void* library = dlopen("libmvec.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return found;
  // clang-format off
  constexpr auto names = std::to_array<std::pair<Op, const char*>>({
      {Op::exp, "exp"}, {Op::exp2, "exp2"}, {Op::expm1, "expm1"}, {Op::cbrt, "cbrt"},
      {Op::log, "log"}, {Op::log2, "log2"}, {Op::log10, "log10"}, {Op::log1p, "log1p"},
      {Op::sin, "sin"}, {Op::cos, "cos"}, {Op::tan, "tan"},
      {Op::asin, "asin"}, {Op::acos, "acos"}, {Op::atan, "atan"},
      {Op::sinh, "sinh"}, {Op::cosh, "cosh"}, {Op::tanh, "tanh"},
      {Op::asinh, "asinh"}, {Op::acosh, "acosh"}, {Op::atanh, "atanh"},
      {Op::erf, "erf"}, {Op::erfc, "erfc"}, {Op::power, "pow"}, {Op::atan2, "atan2"}});
  // clang-format on
  for (const auto& [op, name] : names) {
    const char* arguments = op == Op::power || op == Op::atan2 ? "vv_" : "v_";
    found.functions.at(static_cast<size_t>(op)) = {
        dlsym(library, concat("_ZGV", isa_letter, 'N', bytes / 4, arguments, name, 'f').c_str()),
        dlsym(library, concat("_ZGV", isa_letter, 'N', bytes / 8, arguments, name).c_str())};
  }
  return found;
}

const VectorLibrary& vector_library([[maybe_unused]] Index bytes) {
#ifdef EINFOLD_WIDE_CALLS
  if (bytes == 64) {
    static const VectorLibrary avx512 = load_vector_library(call_avx512, 'e', 64);
    return avx512;
  }
  if (bytes == 32) {
    static const VectorLibrary avx2 = load_vector_library(call_avx2, 'd', 32);
    return avx2;
  }
#endif
  static const VectorLibrary baseline = load_vector_library(call_baseline, 'b', 16);
  return baseline;
}

template <class T>
Arithmetic library_loop(Op op, Index bytes) {
  if (op >= Op::hypot) return {};
  const VectorLibrary& library = vector_library(bytes);
  void* function = library.functions.at(static_cast<size_t>(op))[sizeof(T) / 8];
  if (function == nullptr) return {};
  Arithmetic found{library.call, function};
  if (op == Op::power) {
    found.correction =
        compiled(bytes, [](const LaneWork& work) { correct_exact_results<T, true>(work); });
  } else if (op == Op::exp2 || op == Op::log2 || op == Op::log10 || op == Op::cbrt) {
    found.correction =
        compiled(bytes, [](const LaneWork& work) { correct_exact_results<T, false>(work); });
  }
  return found;
}

}  // namespace

Arithmetic arithmetic_loop(Op op, DType dtype, Index vector_bytes) {
  if (dtype == DType::complex128) {
    return {op == Op::divide ? +[](const LaneWork& work) { divide_complex(work); } : nullptr};
  }
  if (op == Op::random) {
    return {each_lane<Word, Word, Word>(
        vector_bytes, [](Word x, Word y, Word z) { return formula::random_bits(x, y, z); })};
  }
  return visit_lane(dtype, [&]<class T>(T) -> Arithmetic {
    if constexpr (std::is_integral_v<T>) {
      return {integer_loop<T>(op, vector_bytes)};
    } else {
      const LaneLoop own = floating_loop<T>(op, vector_bytes);
      return own != nullptr ? Arithmetic{own} : library_loop<T>(op, vector_bytes);
    }
  });
}

void compute_one_by_one(const LaneWork& work) {
  auto* out = reinterpret_cast<Word*>(work.out);
  for (Index i = 0; i < work.count; ++i) {
    const auto at = [&](const Lanes& lanes) { return *lanes_from<Word>(lanes, i); };
    if (work.type == Type::single) {
      reinterpret_cast<float*>(out)[i] = formula::floating_function(
          work.op, *lanes_from<float>(work.a, i), *lanes_from<float>(work.b, i));
    } else if (work.type == Type::complex) {
      const formula::Pair result = formula::evaluate_pair(
          work.op, work.type, {at(work.a), at(work.a2)}, {at(work.b), at(work.b2)});
      out[i] = result.first;
      reinterpret_cast<Word*>(work.out2)[i] = result.second;
    } else {
      out[i] = formula::evaluate_other(work.op, work.type, at(work.a), at(work.b));
    }
  }
}

}  // namespace einfold::cpu
