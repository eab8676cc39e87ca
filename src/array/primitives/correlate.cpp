// Correlation by its sums, so that integers are exact and a NaN spoils only its neighbours.
#include "array/primitives/host_work.h"
#include "array/primitives/wide_loops.h"
#include "base/errors.h"
#include "base/parallel.h"
#include "einfold/array_algorithms.hpp"

namespace einfold::arrays {
namespace {

// Sums that are kept in registers.
constexpr Index sums_at_once = 32;

// Products between two looks for Ctrl-C, on each thread.
constexpr Index products_at_once = Index{1} << 28;
constexpr Index most_taps_at_once = 4096;

// sums[i] gains signal[shift + i + k] * taps[k].
template <class T>
struct Correlation {
  std::span<const T> signal;
  std::span<const T> taps;
  Index shift;
  T* sums;
  bool overwrites;

  Span taps_of(Index i) const {
    const Index begin = std::clamp<Index>(-shift - i, 0, std::ssize(taps));
    return {begin, std::clamp(std::ssize(signal) - shift - i, begin, std::ssize(taps))};
  }

  T dot(Index i, Span range) const {
    std::array<T, 8> parts{};
    Index k = range.begin;
    for (; k + 8 <= range.end; k += 8) {
#pragma GCC unroll 8
      for (Index j = 0; j < 8; ++j) parts[j] += signal[shift + i + k + j] * taps[k + j];
    }
    for (; k < range.end; ++k) parts[0] += signal[shift + i + k] * taps[k];
    return std::reduce(parts.begin(), parts.end());
  }

  void add_block(Span block) const {
    if (overwrites) std::fill_n(sums + block.begin, block.size(), T{});
    const Span common{taps_of(block.begin).begin, taps_of(block.end - 1).end};
    if (block.size() < sums_at_once || common.empty()) {
      for (Index i = block.begin; i < block.end; ++i) sums[i] += dot(i, taps_of(i));
      return;
    }
    using Lanes [[gnu::vector_size(32), gnu::aligned(8), gnu::may_alias]] = T;
    Lanes totals[sums_at_once / 4] = {};  // NOLINT(*-c-arrays): std::array drops the attributes
    for (Index k = common.begin; k < common.end; ++k) {
      const auto* window = reinterpret_cast<const Lanes*>(&signal[shift + block.begin + k]);
#pragma GCC unroll 8
      for (Index j = 0; j < sums_at_once / 4; ++j) totals[j] += window[j] * taps[k];
    }
#pragma GCC unroll 8
    for (Index j = 0; j < sums_at_once / 4; ++j)
      reinterpret_cast<Lanes*>(sums + block.begin)[j] += totals[j];
    for (Index i = block.begin; common.size() < std::ssize(taps) && i < block.end; ++i)
      sums[i] += dot(i, {taps_of(i).begin, common.begin}) + dot(i, {common.end, taps_of(i).end});
  }
};

template <class T>
void correlate_as(HostWork& work, Rows& signal, Rows& taps, Index first, Rows& sums) {
  const Index width = std::min({work.piece_rows(0), taps.count(), most_taps_at_once});
  const Index length = std::min(work.piece_rows(0), products_at_once / width * work.threads());
  const auto numbers = [](Rows& rows, Span range) {
    return std::span(reinterpret_cast<const T*>(rows.read(range)), range.size());
  };
  for_each_piece({0, sums.count()}, length, [&](Span piece) {
    T* totals = reinterpret_cast<T*>(sums.open(piece));
    bool overwrites = true;
    for_each_piece({0, taps.count()}, width, [&](Span part) {
      const Index start = first + piece.begin + part.begin;
      const Span reach{std::max<Index>(start, 0),
                       std::min(start + piece.size() + part.size() - 1, signal.count())};
      if (reach.empty()) return;
      const Correlation<T> job{numbers(signal, reach), numbers(taps, part), start - reach.begin,
                               totals, std::exchange(overwrites, false)};
      const Index share = round_up(ceil_div(8 * task_elements, part.size()), sums_at_once);
      parallel_for(ceil_div(piece.size(), share), work.threads(), [&](Index task, int) {
        run_wide([&] {
          for_each_piece({task * share, std::min((task + 1) * share, piece.size())}, sums_at_once,
                         [job](Span block) { job.add_block(block); });
        });
      });
    });
    if (overwrites) std::fill_n(totals, piece.size(), T{});
    sums.commit(piece);
  });
}

// In 64 bits. Sums of bools are counts, which the result's type turns into bools again.
Array correlate_reals(const Array& signal, const Array& taps, Index first, Index count,
                      DType dtype) {
  HostWork work({{view_of(signal)}, {view_of(taps)}});
  const View result = work.result({count}, dtype);
  const DType wide = is_integral(dtype) ? DType::int64 : DType::float64;
  work.run([&] {
    Rows in(work, view_of(signal), wide);
    Rows weights(work, view_of(taps), wide);
    Rows sums(work, result, wide);
    if (is_integral(dtype)) return correlate_as<std::uint64_t>(work, in, weights, first, sums);
    correlate_as<double>(work, in, weights, first, sums);
  });
  return ArrayAccess::wrap(result);
}

}  // namespace

Array correlate(const Array& signal, const Array& taps, Index first, Index count) {
  if (signal.rank() != 1 || taps.rank() != 1 || signal.size() == 0 || taps.size() == 0) {
    fail_value("a correlation needs two vectors that are not empty, not shapes ",
               format_shape(signal.shape()), " and ", format_shape(taps.shape()), ".");
  }
  first = std::clamp(first, -size_limit, size_limit);
  const DType dtype = promote(std::array{signal.dtype(), taps.dtype()});
  if (kind_of(dtype) != Kind::complex) return correlate_reals(signal, taps, first, count, dtype);
  const auto part = [&](const Array& a, const Array& b) {
    return correlate_reals(a, b, first, count, DType::float64);
  };
  Array result = empty({count}, dtype);
  result.real().assign(part(signal.real(), taps.real()) - part(signal.imag(), taps.imag()));
  result.imag().assign(part(signal.real(), taps.imag()) + part(signal.imag(), taps.real()));
  return result;
}

}  // namespace einfold::arrays
