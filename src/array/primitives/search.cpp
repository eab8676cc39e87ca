// Binary search in a sorted vector of any size.
#include "array/primitives/buckets.h"
#include "base/errors.h"
#include "base/parallel.h"
#include "base/scalars.h"
#include "einfold/array_algorithms.hpp"

namespace einfold::arrays {
namespace {

// Searches that advance together, so that their cache misses overlap.
constexpr Index searches_at_once = 32;

// A few values narrow a large vector by this factor in each round.
constexpr Index narrowing_buckets = 32;

// The order of sort().
template <class T>
bool sorts_before(T a, T b) {
  if constexpr (is_complex<T>) {
    const auto nans = [](T z) { return std::pair(std::isnan(z.real()), std::isnan(z.imag())); };
    if (nans(a) != nans(b)) return nans(a) < nans(b);
    return a.real() < b.real() || (!(b.real() < a.real()) && a.imag() < b.imag());
  } else if constexpr (std::is_floating_point_v<T>) {
    return (static_cast<unsigned>(!(a >= b)) & static_cast<unsigned>(!std::isnan(a))) != 0;
  } else {
    return a < b;
  }
}

template <class T, class Passes>
void bisect_together(const T* sorted, Index length, const T* values, Index count, Index* found,
                     const Passes& passes) {
  std::array<Index, searches_at_once> places{};
  while (length > 0) {
    const Index half = (length + 1) / 2;
    const T* middle = sorted + half - 1;
    for (Index i = 0; i < count; ++i)
      places[i] += half & -static_cast<Index>(passes(middle[places[i]], values[i]));
    length -= half;
  }
  std::copy_n(places.begin(), count, found);
}

// For the edges of equal bins and the like, the places of a unit of value. Else 0.
template <class T>
T places_per_unit(const T* sorted, Index length) {
  constexpr Index samples = 8;
  if (length <= samples) return 0;
  const T density = static_cast<T>(length - 1) / (sorted[length - 1] - sorted[0]);
  for (Index i = 1; i < samples; ++i) {
    const Index place = share_begin(length, samples, i);
    if (!(std::abs(((sorted[place] - sorted[0]) * density) - static_cast<T>(place)) < T(0.01)))
      return 0;
  }
  return density;
}

// Guesses each place by proportion, and bisects only if its neighbours refute the guess.
template <class T, class Passes>
void interpolate(const T* sorted, Index length, T density, std::span<const T> values, Index* found,
                 const Passes& passes) {
  const auto last = static_cast<double>(length - 1);
  for (const T& value : values) {
    const double guess = (value - sorted[0]) * density;
    Index place = guess > 0 ? static_cast<Index>(std::min(guess, last)) : 0;
    const bool is_passed = passes(sorted[place], value);
    const Index other = place + (is_passed ? 1 : -1);
    place += is_passed ? 1 : 0;
    if (other >= 0 && other < length && passes(sorted[other], value) == is_passed)
      bisect_together(sorted, length, &value, 1, &place, passes);
    *found++ = place;
  }
}

class Searcher {
 public:
  Searcher(HostWork& work, View sorted, DType dtype, bool is_right)
      : work_(work), sorted_(std::move(sorted)), dtype_(dtype), is_right_(is_right) {}

  // Each value belongs within `rows`, or at their end.
  void search(const View& values, const View& found, Span rows) {
    if (values.size() == 0) return;
    Rows table(work_, sorted_, dtype_);
    const Index bytes = rows.size() * size_of(dtype_);
    const bool are_few = values.size() < bytes / lookup_bytes;
    if (!table.is_in_place() && (are_few || bytes > work_.room())) {
      const Index wanted = are_few ? narrowing_buckets : ceil_div(bytes, work_.least_room());
      return search_by_buckets(values, found, rows, std::min(wanted, Buckets::most(work_, 0)));
    }
    const std::byte* elements = table.read(rows);
    Rows given(work_, values, dtype_);
    Rows places(work_, found);
    for_each_piece({0, values.size()}, work_.piece_rows(size_of(dtype_)), [&](Span piece) {
      const std::byte* keys = given.read(piece);
      auto* numbers = reinterpret_cast<Index*>(places.open(piece));
      bisect(elements, rows.size(), keys, piece.size(), numbers);
      for (Index i = 0; rows.begin > 0 && i < piece.size(); ++i) numbers[i] += rows.begin;
      places.commit(piece);
    });
  }

 private:
  template <class T>
  void bisect_as(const T* sorted, Index length, const T* values, Span range, Index* found) const {
    const auto run = [&](const auto& passes) {
      if constexpr (std::is_floating_point_v<T>) {
        if (const T density = places_per_unit(sorted, length); density > 0) {
          return interpolate(sorted, length, density, std::span(values + range.begin, range.size()),
                             found + range.begin, passes);
        }
      }
      for_each_piece(range, searches_at_once, [&](Span some) {
        bisect_together(sorted, length, values + some.begin, some.size(), found + some.begin,
                        passes);
      });
    };
    if (is_right_) return run([](T element, T value) { return !sorts_before(value, element); });
    run([](T element, T value) { return sorts_before(element, value); });
  }

  void bisect(const std::byte* sorted, Index length, const std::byte* values, Index count,
              Index* found) const {
    parallel_for(ceil_div(count, task_elements), work_.threads(), [&](Index task, int) {
      const Span range{task * task_elements, std::min((task + 1) * task_elements, count)};
      visit_dtype(dtype_, [&]<class T>(T) {
        if constexpr (std::is_arithmetic_v<T> || is_complex<T>) {
          bisect_as(reinterpret_cast<const T*>(sorted), length, reinterpret_cast<const T*>(values),
                    range, found);
        }
      });
    });
  }

  // A search among the last elements of the parts tells a value's part.
  void search_by_buckets(const View& values, const View& found, Span rows, Index parts) {
    const Index height = ceil_div(rows.size(), parts);
    const Index count = ceil_div(rows.size(), height);
    View ends = rows_of(sorted_, {rows.begin + height - 1, rows.begin + height + count - 2});
    ends.strides[0] *= height;
    Rows splitters(work_, ends, dtype_);
    const std::byte* elements = splitters.read({0, count - 1});
    Buckets buckets(work_, values, dtype_, count, [&](const std::byte* keys, Index n, Index* out) {
      bisect(elements, count - 1, keys, n, out);
    });
    const View dealt = buckets.deal(values);
    const View places = work_.temporary(found.shape, found.dtype);
    for_each_piece(rows, height, [&](Span part) {
      const Span range = buckets.range((part.begin - rows.begin) / height);
      search(rows_of(dealt, range), rows_of(places, range), part);
    });
    buckets.collect(places, found);
  }

  HostWork& work_;
  View sorted_;
  DType dtype_;
  bool is_right_;
};

}  // namespace

Array searchsorted(const Array& sorted, const Array& values, bool is_right) {
  if (sorted.rank() != 1) {
    fail_value("searchsorted needs a sorted vector, not an array of shape ",
               format_shape(sorted.shape()), ".");
  }
  const DType common = accumulator_of(promote(std::array{sorted.dtype(), values.dtype()}));
  const Array flat = values.reshape({values.size()});
  HostWork work({{view_of(sorted)}, {view_of(flat)}});
  const View found = work.result(flat.shape(), DType::int64);
  Searcher searcher(work, view_of(sorted), common == DType::boolean ? DType::uint8 : common,
                    is_right);
  work.run([&] { searcher.search(view_of(flat), found, {0, sorted.size()}); });
  return ArrayAccess::wrap(found).reshape(values.shape());
}

}  // namespace einfold::arrays
