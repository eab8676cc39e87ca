#include "device/cpu/formula_lanes.h"

#include <dlfcn.h>

#include "base/formula_pairs.h"
#include "base/scalars.h"
#include "base/text.h"
#include "device/cpu/vector.h"

namespace einfold::cpu {
namespace {

using formula::Op;
using formula::Type;
using formula::Word;

// The C library's functions on vectors, for singles and for reals. They are null where it has none.
using VectorFunctions = std::array<std::array<void*, 2>, static_cast<size_t>(Op::atan2)>;

// Logarithms to other bases and powers stay scalar, since those are exact wherever they can be.
[[gnu::noinline]] VectorFunctions find_vector_functions(char isa_letter, Index vector_bytes) {
  VectorFunctions functions{};
  void* library = dlopen("libmvec.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return functions;
  for (const auto& [op, name] :
       std::initializer_list<std::pair<Op, const char*>>{{Op::exp, "exp"},
                                                         {Op::expm1, "expm1"},
                                                         {Op::log, "log"},
                                                         {Op::log1p, "log1p"},
                                                         {Op::sin, "sin"},
                                                         {Op::cos, "cos"},
                                                         {Op::tan, "tan"},
                                                         {Op::asin, "asin"},
                                                         {Op::acos, "acos"},
                                                         {Op::atan, "atan"},
                                                         {Op::sinh, "sinh"},
                                                         {Op::cosh, "cosh"},
                                                         {Op::tanh, "tanh"},
                                                         {Op::erf, "erf"},
                                                         {Op::erfc, "erfc"}}) {
    functions.at(static_cast<size_t>(op)) = {
        dlsym(library, concat("_ZGV", isa_letter, 'N', vector_bytes / 4, "v_", name, 'f').c_str()),
        dlsym(library, concat("_ZGV", isa_letter, 'N', vector_bytes / 8, "v_", name).c_str())};
  }
  return functions;
}

void* vector_function(const VectorFunctions& functions, const formula::Instruction& instruction) {
  const auto op = static_cast<size_t>(instruction.op);
  if (op >= functions.size() || instruction.type == Type::complex) return nullptr;
  return functions[op][instruction.type == Type::real ? 1 : 0];
}

template <class T>
const T* group_of(const Lanes& lanes, Index group) {
  return reinterpret_cast<const T*>(lanes.data) + (group * lanes.step);
}

// out = function(a, b, a2). In a fold, `a` is `out`, and `b` may be later lanes of the same
// register.
template <class A, class B, class Function>
void for_lanes(const LaneWork work, const Function& function) {
  auto* out = reinterpret_cast<decltype(function(A{}, B{}, B{}))*>(work.out);
  for (Index group = 0; group * lane_group < work.count; ++group, out += lane_group) {
    const A* a = group_of<A>(work.a, group);
    const B* b = group_of<B>(work.b, group);
    const B* c = group_of<B>(work.a2, group);
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (Index lane = 0; lane < lane_group; ++lane) out[lane] = function(a[lane], b[lane], c[lane]);
  }
}

Word lane_of(const Lanes& lanes, Index lane, bool is_single) {
  return is_single ? group_of<std::uint32_t>(lanes, lane / lane_group)[lane % lane_group]
                   : group_of<Word>(lanes, lane / lane_group)[lane % lane_group];
}

[[gnu::noinline]] void compute_one_by_one(const LaneWork& work) {
  const Op op = work.instruction.op;
  const Type type = work.instruction.type;
  const bool takes_singles = type == Type::single;
  const bool gives_singles = op == Op::round_to_float16 || op == Op::round_to_bfloat16 ||
                             (takes_singles && op != Op::to_integer && op != Op::signbit);
  auto* out = reinterpret_cast<Word*>(work.out);
  for (Index lane = 0; lane < work.count; ++lane) {
    const Word a = lane_of(work.a, lane, takes_singles);
    const Word b = lane_of(work.b, lane, takes_singles);
    if (formula::takes_pairs(work.instruction)) {
      const formula::Pair result = formula::evaluate_pair(
          op, type, {a, lane_of(work.a2, lane, false)}, {b, lane_of(work.b2, lane, false)});
      out[lane] = result.first;
      reinterpret_cast<Word*>(work.out2)[lane] = result.second;
    } else if (gives_singles) {
      reinterpret_cast<std::uint32_t*>(out)[lane] = formula::evaluate_other(op, type, a, b);
    } else {
      out[lane] = formula::evaluate_other(op, type, a, b);
    }
  }
}

void compute_lanes(const LaneWork& work) {
  const Op op = work.instruction.op;
  const Type type = work.instruction.type;
  const auto choose = [](Word condition, auto x, auto y) { return condition != 0 ? x : y; };
  const auto loop = [&]<class T>(T, const auto& function) {
    for_lanes<T, T>(work, [&](T x, T y, T) { return function(x, y); });
    return true;
  };
  if (op == Op::select) {
    if (type == Type::single) return for_lanes<Word, std::uint32_t>(work, choose);
    return for_lanes<Word, Word>(work, choose);
  }
  if (op == Op::random) return for_lanes<Word, Word>(work, formula::random_bits);
  if (op == Op::scaled_multiply && type == Type::real) {
    return for_lanes<double, double>(
        work, [](double x, double y, double) { return formula::scaled_product(x, y); });
  }
  if (type == Type::complex || !formula::visit_basic(op, type, loop)) compute_one_by_one(work);
}

template <class T>
using Widened = std::conditional_t<std::is_floating_point_v<T>, T,
                                   std::conditional_t<is_short_float<T>, float, std::int64_t>>;

// Rows without gaps get a loop of their own, which the compiler can turn into vectors.
template <class Move>
void for_elements(const LaneMove move, const Move& move_one) {
  visit_dtype(move.dtype, [&]<class T>(T) {
    if constexpr (!is_complex<T>) {
      auto* lanes = reinterpret_cast<Widened<T>*>(move.lanes);
      auto* row = reinterpret_cast<T*>(move.memory);
      const Index stride = move.stride / static_cast<Index>(sizeof(T));
      if (stride == 1 && !is_short_float<T>) {
        for (Index i = 0; i < move.count; ++i) move_one(row[i], lanes[i]);
      } else {
        for (Index i = 0; i < move.count; ++i) move_one(row[i * stride], lanes[i]);
      }
    }
  });
}

void load_lanes(const LaneMove& move) {
  for_elements(move, []<class L>(const auto& element, L& lane) { lane = cast_scalar<L>(element); });
}

void store_lanes(const LaneMove& move) {
  for_elements(move, []<class T>(T& element, const auto& lane) { element = cast_scalar<T>(lane); });
}

// Each instruction set gets its own inlined copies of the loops above.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define EINFOLD_LANE_LOOPS(Set, attribute, isa_letter, bytes)                            \
  struct Set {                                                                           \
    attribute static void compute(const LaneWork& work) {                                \
      static const VectorFunctions functions = find_vector_functions(isa_letter, bytes); \
      using V = Vector<double, (bytes) / 8>;                                             \
      const auto function =                                                              \
          reinterpret_cast<V (*)(V)>(vector_function(functions, work.instruction));      \
      if (function == nullptr) return compute_lanes(work);                               \
      const Index width = work.instruction.type == Type::real ? 8 : 4;                   \
      const Index wrap = work.a.step == 0 ? 0 : -1;                                      \
      for (Index at = 0; at < work.count * width; at += (bytes)) {                       \
        V value;                                                                         \
        std::memcpy(&value, work.a.data + (at & wrap), bytes);                           \
        value = function(value);                                                         \
        std::memcpy(work.out + at, &value, bytes);                                       \
      }                                                                                  \
    }                                                                                    \
    attribute static void load(const LaneMove& move) { load_lanes(move); }               \
    attribute static void store(const LaneMove& move) { store_lanes(move); }             \
    static constexpr LaneLoops loops{compute, load, store};                              \
  }

EINFOLD_LANE_LOOPS(BaselineLanes, [[gnu::flatten]], 'b', 16);
#ifdef __x86_64__
EINFOLD_LANE_LOOPS(Avx2Lanes, [[gnu::flatten]] [[gnu::target("avx2")]], 'd', 32);
EINFOLD_LANE_LOOPS(Avx512Lanes, [[gnu::flatten]] [[gnu::target("avx512dq,avx512bw,avx512vl")]], 'e',
                   64);
#endif
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace

const LaneLoops& lane_loops() {
#ifdef __x86_64__
  const Index bytes = chosen_isa().vector_bytes;
  if (bytes == 64 && __builtin_cpu_supports("avx512vl")) return Avx512Lanes::loops;
  if (bytes >= 32) return Avx2Lanes::loops;
#endif
  return BaselineLanes::loops;
}

}  // namespace einfold::cpu
