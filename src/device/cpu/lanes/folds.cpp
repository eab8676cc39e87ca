// Reductions of lanes. No order of operations here depends on the instruction set.
#include <functional>

#include "base/formula_pairs.h"
#include "device/cpu/lanes/compiled.h"

namespace einfold::cpu {
namespace {

using formula::is_nan;
using formula::Op;
using formula::Word;

// Floats are folded in this many chains, which hides the latency of each operation.
constexpr Index chains = 32;

// Floats are summed in pieces of this length, which divides every block's. So what else a formula
// computes has no effect on how a sum is rounded.
constexpr Index float_piece = 512;

template <Index Half, class T, class Join>
T join_halves(std::array<T, chains>& partial, const Join& join) {
  EINFOLD_EACH_LANE
  for (Index i = 0; i < Half; ++i) partial[i] = join(partial[i], partial[i + Half]);
  if constexpr (Half > 1) return join_halves<Half / 2>(partial, join);
  return partial[0];
}

// NOLINTBEGIN(bugprone-signed-char-misuse): an int8 is a number.
// Folds term(0) to term(length - 1). The compiler finds chains for integers itself.
template <class Partial, class Term, class Join>
Partial fold_row(Index length, Partial neutral, const Term& term, const Join& join) {
  if (std::is_integral_v<Partial> || length < chains) {
    for (Index i = 0; i < length; ++i) neutral = join(neutral, static_cast<Partial>(term(i)));
    return neutral;
  }
  std::array<Partial, chains> partial;
  EINFOLD_EACH_LANE
  for (Index i = 0; i < chains; ++i) partial[i] = static_cast<Partial>(term(i));
  Index at = chains;
  for (; at + chains <= length; at += chains) {
    EINFOLD_EACH_LANE
    for (Index i = 0; i < chains; ++i)
      partial[i] = join(partial[i], static_cast<Partial>(term(at + i)));
  }
  EINFOLD_EACH_LANE
  for (Index i = 0; i < length - at; ++i)
    partial[i] = join(partial[i], static_cast<Partial>(term(at + i)));
  return join_halves<chains / 2>(partial, join);
}

// NOLINTEND(bugprone-signed-char-misuse)

template <class T, class Partial, class Total, int Neutral, bool Multiplies = false, class Join>
LaneLoop totals_loop(Index bytes, Join /*join*/) {
  return compiled(bytes, [](const LaneWork& work) {
    const Index length = work.length;
    const Index piece = std::is_integral_v<T> ? length : float_piece;
    auto* totals = reinterpret_cast<Total*>(work.out);
    for (Index row = 0; row < work.count; ++row) {
      for (Index at = 0; at < length; at += piece) {
        const T* terms = lanes_from<T>(work.b, (row * length) + at);
        const T* factors = lanes_from<T>(work.b2, (row * length) + at);
        const auto term = [&](Index i) { return Multiplies ? T(terms[i] * factors[i]) : terms[i]; };
        const Partial partial =
            fold_row(std::min(piece, length - at), static_cast<Partial>(Neutral), term, Join{});
        totals[row] = Join{}(totals[row], static_cast<Total>(partial));
      }
    }
  });
}

constexpr auto plus = []<class T>(T x, T y) { return static_cast<T>(x + y); };

// A NaN beats all.
template <bool Least>
struct Better {
  template <class T>
  T operator()(T best, T x) const {
    const bool beats = Least ? x < best : x > best;
    const T ordered = beats ? x : best;
    return is_nan(x) ? x : ordered;
  }
};

template <class T>
bool is_tie(T x, T y) {
  return static_cast<bool>(static_cast<int>(x == y) |
                           (static_cast<int>(is_nan(x)) & static_cast<int>(is_nan(y))));
}

// The least of number(i) where values[i] is `wanted`.
template <class T, class Number>
auto least_where(const T* values, Index length, T wanted, const Number& number) {
  using Bits = decltype(number(0));
  Bits least = ~Bits{0};
  if (is_nan(wanted)) {
    for (Index i = 0; i < length; ++i)
      least = is_nan(values[i]) ? std::min(least, number(i)) : least;
    return least;
  }
  for (std::int32_t i = 0; i < static_cast<std::int32_t>(length); ++i) {
    const Bits own = number(i) | (Bits{0} - static_cast<Bits>(values[i] != wanted));
    least = own < least ? own : least;
  }
  return least;
}

// Positions are searched only in a row that has the best value so far.
template <class T, bool Least, bool HasPosition>
void find_best_of_rows(const LaneWork& work) {
  auto* bests = reinterpret_cast<T*>(work.out);
  const Index length = work.length;
  for (Index row = 0; row < work.count; ++row) {
    const T* values = lanes_from<T>(work.b, row * length);
    const T own = fold_row(length, values[0], [&](Index i) { return values[i]; }, Better<Least>{});
    const T before = bests[row];
    bests[row] = Better<Least>{}(before, own);
    if constexpr (HasPosition) {
      if (!is_tie(own, bests[row])) continue;
      const Word* positions = lanes_from<Word>(work.b2, row * length);
      Word& first = reinterpret_cast<Word*>(work.out2)[row];
      if (!is_tie(own, before)) first = ~Word{0};
      if (work.b2.step != 0) {
        first = std::min(first,
                         least_where(values, length, own, [&](Index i) { return positions[i]; }));
      } else if (positions[0] < first) {
        const Word lane =
            least_where(values, length, own, [](auto i) { return static_cast<std::uint32_t>(i); });
        first = std::min(first, positions[0] + (lane * positions[1]));
      }
    }
  }
}

template <class T, bool Least, bool HasPosition>
LaneLoop best_loop(Index bytes) {
  return compiled(bytes,
                  [](const LaneWork& work) { find_best_of_rows<T, Least, HasPosition>(work); });
}

template <class T, bool Least>
void keep_first_best(const LaneWork work) {
  auto* bests = reinterpret_cast<T*>(work.out);
  auto* firsts = reinterpret_cast<Word*>(work.out2);
  const T* values = lanes_from<T>(work.b, 0);
  const Word* positions = lanes_from<Word>(work.b2, 0);
  EINFOLD_EACH_LANE
  for (Index i = 0; i < work.count; ++i) {
    const T best = Better<Least>{}(bests[i], values[i]);
    firsts[i] = std::min(firsts[i] | (is_tie(bests[i], best) ? 0 : ~Word{0}),
                         positions[i] | (is_tie(values[i], best) ? 0 : ~Word{0}));
    bests[i] = best;
  }
}

void fold_complex_rows(const LaneWork& work) {
  auto* reals = reinterpret_cast<Word*>(work.out);
  auto* imags = reinterpret_cast<Word*>(work.out2);
  for (Index row = 0; row < work.count; ++row) {
    formula::Pair total{reals[row], imags[row]};
    for (Index i = row * work.length; i < (row + 1) * work.length; ++i) {
      total = formula::evaluate_pair(work.op, work.type, total,
                                     {*lanes_from<Word>(work.b, i), *lanes_from<Word>(work.b2, i)});
    }
    reals[row] = total.first;
    imags[row] = total.second;
  }
}

}  // namespace

LaneLoop row_fold_loop(Op op, DType dtype, Index vector_bytes) {
  const Index bytes = vector_bytes;
  if (dtype == DType::complex128) return fold_complex_rows;
  if (op == Op::add && dtype == DType::boolean)
    return totals_loop<std::uint8_t, std::uint16_t, Word, 0>(bytes, plus);
  switch (op) {
    case Op::multiply: return totals_loop<Word, Word, Word, 1>(bytes, std::multiplies{});
    case Op::bit_and: return totals_loop<Word, Word, Word, -1>(bytes, std::bit_and{});
    case Op::bit_or: return totals_loop<Word, Word, Word, 0>(bytes, std::bit_or{});
    case Op::scaled_multiply:
      return totals_loop<double, double, double, 1>(
          bytes, [](double x, double y) { return formula::scaled_product(x, y); });
    default: break;
  }
  return visit_lane(dtype, [&]<class T>(T) {
    using Total = std::conditional_t<std::is_integral_v<T>, Word, double>;
    using Partial = std::conditional_t<sizeof(T) <= 2, std::int32_t, Total>;
    switch (op) {
      case Op::minimum: return best_loop<T, true, false>(bytes);
      case Op::maximum: return best_loop<T, false, false>(bytes);
      case Op::first_least: return best_loop<T, true, true>(bytes);
      case Op::first_greatest: return best_loop<T, false, true>(bytes);
      default: return totals_loop<T, Partial, Total, 0>(bytes, plus);
    }
  });
}

LaneLoop row_product_loop(DType dtype, Index vector_bytes) {
  if (dtype == DType::float32)
    return totals_loop<float, double, double, 0, true>(vector_bytes, plus);
  return totals_loop<double, double, double, 0, true>(vector_bytes, plus);
}

LaneLoop first_best_loop(Op op, DType dtype, Index vector_bytes) {
  return visit_lane(dtype, [&]<class T>(T) {
    if (op == Op::first_least)
      return compiled(vector_bytes, [](const LaneWork& work) { keep_first_best<T, true>(work); });
    return compiled(vector_bytes, [](const LaneWork& work) { keep_first_best<T, false>(work); });
  });
}

}  // namespace einfold::cpu
