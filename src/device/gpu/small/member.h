// One matrix of a batch in the hands of a team of threads: its memory, and its ways in and out.
//
// A Team has `size` threads, which is 2^size_bits, and each knows its `rank`. They form `crews` of
// `lanes`, which is 2^lane_bits, and a crew works on one column at a time. Several teams may run in
// step, so whatever the data, all threads must come to every one of these calls:
//   sync(), sync_crew()   make the writes of the team, or of the crew, visible in it
//   across(x, bit)        the x of the thread whose rank differs in that bit, within a crew
//   largest(x)            over the team
//   anyone(condition)     whether it holds for a thread of any team in step; it also syncs
// Only a team that is_alone(), with no other in step, may skip some as its data decides.
#pragma once

#include "device/gpu/small/numbers.h"
#include "device/gpu/small_plan.h"

namespace einfold::gpu::small {

// Column-major. With an `order`, column j is the one stored at order[j].
template <class T>
struct Tile {
  T* data;
  int leading;
  const int* order = nullptr;

  EINFOLD_ON_CHIP T* operator[](int j) const {
    return data + static_cast<int>(leading * (order == nullptr ? j : order[j]));
  }
};

template <class T, class Team>
struct Member {
  using Real = RealPart<T>;

  const Job& job;
  const Team team;
  const Index index;
  const bool is_spare;  // it repeats the last member to keep step, and stores nothing
  T* const memory;

  EINFOLD_ON_CHIP Tile<T> tile() const { return {memory, job.leading}; }
  EINFOLD_ON_CHIP Tile<T> basis() const { return {memory + job.basis_at, job.basis_leading}; }

  // The plan says how many there are. Each has room for as many Ts as the shorter side.
  template <class Element>
  EINFOLD_ON_CHIP Element* vector(int number) const {
    return reinterpret_cast<Element*>(memory + job.vectors_at + int{number * job.vector_length});
  }

  // Calls visit(j, whether j is below `end`) for the columns from `first` that are this crew's.
  template <class Visit>
  EINFOLD_ON_CHIP void for_columns(int first, int end, const Visit& visit) const {
    EINFOLD_ROLLED
    for (int base = first; base < end; base += team.crews) {
      const bool exists = base + team.crew < end;
      visit(exists ? base + team.crew : first, exists);
    }
  }

  // Calls visit(i) for the rows in that range that are this lane's.
  template <class Visit>
  EINFOLD_ON_CHIP void for_rows(int first, int end, const Visit& visit) const {
    // With a count, unrolling takes no division.
    const int count = (end - first - team.lane + team.lanes - 1) >> team.lane_bits;
    EINFOLD_UNROLLED
    for (int k = 0; k < count; ++k) visit(first + team.lane + (k << team.lane_bits));
  }

  // Calls put(i, get(i)) for this lane's rows, with several rows on their way at once. A compiler
  // would not move a load past a store.
  template <class Get, class Put>
  EINFOLD_ON_CHIP void change_rows(int first, int end, const Get& get, const Put& put) const {
    const int step = team.lanes;
    int i = first + team.lane;
    if constexpr (sizeof(get(0)) <= 16) {
      EINFOLD_ROLLED
      for (; i + (3 * step) < end; i += 4 * step) {
        const auto a = get(i);
        const auto b = get(i + step);
        const auto c = get(i + (2 * step));
        const auto d = get(i + (3 * step));
        put(i, a);
        put(i + step, b);
        put(i + (2 * step), c);
        put(i + (3 * step), d);
      }
    }
    EINFOLD_ROLLED
    for (; i < end; i += 2 * step) {
      const bool has_next = i + step < end;
      const auto a = get(i);
      const auto b = get(has_next ? i + step : i);
      put(i, a);
      if (has_next) put(i + step, b);
    }
  }

  // target += weight * source, in those rows.
  EINFOLD_ON_CHIP void add_rows(int first, int end, T weight, const T* source, T* target) const {
    change_rows(
        first, end, [&](int i) { return fused(source[i], weight, target[i]); },
        [&](int i, T sum) { target[i] = sum; });
  }

  // Deals the numbers below `end` to the whole team.
  template <class Visit>
  EINFOLD_ON_CHIP void for_each(int end, const Visit& visit) const {
    EINFOLD_ROLLED
    for (int i = team.rank; i < end; i += team.size) visit(i);
  }

  // Calls visit(i, j) for this thread's elements. Neighbours get neighbours in the operand.
  template <class Visit>
  EINFOLD_ON_CHIP void for_elements(const Operand& operand, const Visit& visit) const {
    const int inner = operand.by_rows ? operand.columns : operand.rows;
    const int outer = operand.by_rows ? operand.rows : operand.columns;
    const int shift = operand.width_shift;
    const int start = team.rank >> shift;
    const int step = team.size >> shift;
    const int count = (outer - start + step - 1) >> (team.size_bits - shift);
    EINFOLD_ROLLED
    for (int x = team.rank & ((1 << shift) - 1); x < inner; x += 1 << shift) {
      EINFOLD_UNROLLED
      for (int k = 0; k < count; ++k) {
        const int y = start + (k * step);
        visit(operand.by_rows ? y : x, operand.by_rows ? x : y);
      }
    }
  }

  // Each becomes its sum over the crew.
  template <class... Numbers>
  EINFOLD_ON_CHIP void sum_in_crew(Numbers&... parts) const {
    EINFOLD_ROLLED
    for (int bit = 1; bit < team.lanes; bit *= 2) {
      ((parts = parts + number<Numbers>(team.across(real(parts), bit),
                                        is_pair<Numbers> ? team.across(imag(parts), bit) : 0)),
       ...);
    }
  }

  EINFOLD_ON_CHIP T* address(const Operand& operand, int i, int j) const {
    return static_cast<T*>(operand.data) + (index * operand.member_stride) +
           (i * operand.row_stride) + (j * operand.column_stride);
  }

  EINFOLD_ON_CHIP T element(const Operand& operand, int i, int j) const {
    return operand.conjugated ? conj(*address(operand, i, j)) : *address(operand, i, j);
  }

  // Calls put(i, j, element) for the operand, or its lower part. Returns the largest extent().
  template <class Put>
  EINFOLD_ON_CHIP Real load(const Operand& operand, bool only_lower, const Put& put) const {
    Real largest = 0;
    for_elements(operand, [&](int i, int j) {
      if (only_lower && i < j) return;
      const T value = element(operand, i, j);
      largest = std::fmax(largest, extent(value));
      put(i, j, value);
    });
    largest = team.largest(largest);
    team.sync();
    return largest;
  }

  // Gives each element the value get(i, j).
  template <class Get>
  EINFOLD_ON_CHIP void store(const Operand& operand, const Get& get) const {
    if (is_spare) return;
    auto* target =
        static_cast<decltype(get(0, 0))*>(operand.data) + (index * operand.member_stride);
    for_elements(operand, [&](int i, int j) {
      target[(i * operand.row_stride) + (j * operand.column_stride)] = get(i, j);
    });
  }

  EINFOLD_ON_CHIP void conclude(int code) const {
    if (is_spare || team.rank > 0) return;
    job.status[index * job.status_stride] = code;
    if (code != 0 && job.alarm != nullptr) *job.alarm = 1;
  }

  // Brings the loaded tile's largest entry to 2^exponent, where its squares are safe, and returns
  // the exponent that it added. One that is not finite becomes zero, so that all loops on it end.
  EINFOLD_ON_CHIP int rescale(Real largest, int exponent) const {
    const bool is_usable = std::isfinite(largest) && largest > 0;
    const int shift = is_usable ? exponent - std::ilogb(largest) : 0;
    const Power<Real> power(shift);
    for_columns(0, job.a.columns, [&](int j, bool exists) {
      T* column = tile()[j];
      change_rows(
          0, exists ? job.a.rows : 0, [&](int i) { return power.times(column[i]); },
          [&](int i, T scaled) { column[i] = is_usable ? scaled : number<T>(0); });
    });
    team.sync();
    return shift;
  }

  EINFOLD_ON_CHIP void set_identity(const Tile<T>& target, int rows, int columns) const {
    for_columns(0, columns, [&](int j, bool exists) {
      for_rows(0, exists ? rows : 0, [&](int i) { target[j][i] = number<T>(i == j ? 1 : 0); });
    });
  }

  // order[k] becomes the number of the k-th least key.
  template <class Key>
  EINFOLD_ON_CHIP void sort(int count, int* order, const Key& key) const {
    for_each(count, [&](int j) {
      const Real own = key(j);
      int place = 0;
      EINFOLD_UNROLLED
      for (int i = 0; i < count; ++i) place += key(i) < own || (key(i) == own && i < j) ? 1 : 0;
      order[place] = j;
    });
    team.sync();
  }
};

}  // namespace einfold::gpu::small
