// Gathers and scatters: moves rows between a table and a list, as a vector of indices says.
#include <bit>

#include "array/at_once.h"
#include "array/evaluate.h"
#include "array/primitives/buckets.h"
#include "array/primitives/joins.h"
#include "array/primitives/keys.h"
#include "base/parallel.h"
#include "einfold/array_algorithms.hpp"

namespace einfold::arrays {
namespace {

// A row of this size is a block by itself.
constexpr Index block_row_bytes = 16 * KiB;

// Of rows that are not dense, this many columns are moved together, so that they stay in the cache.
constexpr Index strided_columns = 16;

constexpr Index least_task_rows = 64;

// One call of a kernel. Strides are in elements.
struct RowMoves {
  std::byte* table;  // at the row `first`
  Index first;
  Index extent;  // which a negative index counts from
  Index width;
  Index row_stride;
  Index column_stride;
  std::span<const Index> indices{};
  std::byte* list = nullptr;
  Index list_stride = 0;
  bool has_negatives = true;
};

// Calls move(element of the table, element of the list, count) for runs that are dense in both.
template <class T, class Move>
[[gnu::flatten]] void for_each_run(const RowMoves& given, const Move& move) {
  const RowMoves moves = given;  // a copy, which no store can change
  const auto row_at = [&](Index index) {
    const Index row = index + (index < 0 ? moves.extent : 0) - moves.first;
    return reinterpret_cast<T*>(moves.table) + (row * moves.row_stride);
  };
  const auto for_each_row = [&](const auto& visit) {
    T* listed = reinterpret_cast<T*>(moves.list);
    for (const Index index : moves.indices) {
      visit(row_at(index), listed);
      listed += moves.list_stride;
    }
  };
  if (moves.width == 1 && moves.row_stride == 1 && !moves.has_negatives) {
    T* listed = reinterpret_cast<T*>(moves.list);
#pragma GCC unroll 4
    for (const Index index : moves.indices) {
      move(reinterpret_cast<T*>(moves.table) + (index - moves.first), listed, 1);
      listed += moves.list_stride;
    }
    return;
  }
  if (moves.width == 1) return for_each_row([&](T* row, T* listed) { move(row, listed, 1); });
  if (moves.column_stride == 1)
    return for_each_row([&](T* row, T* listed) { move(row, listed, moves.width); });
  for_each_piece({0, moves.width}, strided_columns, [&](Span columns) {
    for_each_row([&](T* row, T* listed) {
      for (Index j = columns.begin; j < columns.end; ++j)
        move(row + (j * moves.column_stride), listed + j, 1);
    });
  });
}

void check_reach(Reach indices, Index extent) {
  if (indices.low >= -extent && indices.high < extent) return;
  throw RangeError(RangeError::Of::index,
                   concat("index ", indices.low < -extent ? indices.low : indices.high,
                          " is out of bounds for an axis of size ", extent, "."));
}

// Checks each task's indices while they are in the cache.
void gather_rows(const RowMoves& moves, DType dtype, int threads) {
  const Index count = std::ssize(moves.indices);
  const Index height = std::max(ceil_div(task_elements, moves.width), least_task_rows);
  parallel_for(ceil_div(count, height), threads, [&](Index task, int) {
    RowMoves part = moves;
    part.indices = moves.indices.subspan(task * height, std::min(height, count - (task * height)));
    const Reach reach = extremes_of(part.indices);
    check_reach(reach, moves.extent);
    part.has_negatives = reach.low < 0;
    part.list += task * height * moves.list_stride * size_of(dtype);
    visit_cell(size_of(dtype), [&]<class T>(T) {
      for_each_run<T>(part, [](const T* row, T* listed, Index length) {
        std::memcpy(listed, row, length * sizeof(T));
      });
    });
  });
}

void scatter_rows(const RowMoves& moves, DType dtype, const Function& function) {
  if (&function == &copy_function) {
    visit_cell(size_of(dtype), [&]<class T>(T) {
      for_each_run<T>(moves, [](T* row, const T* listed, Index length) {
        std::memcpy(row, listed, length * sizeof(T));
      });
    });
    return;
  }
  visit_dtype(dtype, [&]<class T>(T) {
    visit_join(function, [&]<class Join>(Join) {
      for_each_run<T>(moves, [](T* row, const T* listed, Index length) {
        for (Index j = 0; j < length; ++j) row[j] = joined<Join::value>(row[j], listed[j]);
      });
    });
  });
}

View row_of(const View& view, Index row) { return rows_of(view, {row, row + 1}); }

template <class Visit>
void for_each_indices(HostWork& work, const View& indices, Index row_bytes, const Visit& visit) {
  Rows numbers(work, indices, DType::int64);
  for_each_piece({0, numbers.count()}, work.piece_rows(row_bytes), [&](Span piece) {
    visit(piece, std::span(reinterpret_cast<const Index*>(numbers.read(piece)), piece.size()));
  });
}

Reach reach_of_indices(HostWork& work, const View& indices) {
  Reach reach{INT64_MAX, INT64_MIN};
  work.run([&] {
    for_each_indices(work, indices, 0, [&](Span, std::span<const Index> piece) {
      const Reach own = extremes_of(piece);
      reach = {std::min(reach.low, own.low), std::max(reach.high, own.high)};
    });
  });
  return reach;
}

class RowMover {
 public:
  // With no function, it gathers.
  RowMover(HostWork& work, View table, const Function* function)
      : work_(work),
        table_(std::move(table)),
        function_(function),
        extent_(table_.shape[0]),
        width_(volume({table_.shape.begin() + 1, table_.shape.end()})),
        row_bytes_(width_ * size_of(table_.dtype)) {}

  // Returns a range of rows that has all which the indices name. Throws if one is out of bounds.
  Span check(Reach indices) {
    check_reach(indices, extent_);
    has_negatives_ = indices.low < 0;
    return has_negatives_ ? Span{0, extent_} : Span{indices.low, indices.high + 1};
  }

  // The table, if a kernel can use it where it is.
  std::optional<RowMoves> in_place() const {
    if (row_bytes_ == 0 || row_bytes_ > work_.piece_bytes()) return std::nullopt;
    const std::optional<View> matrix = table_.reshaped({extent_, width_});
    std::byte* memory = matrix ? host_address(*matrix, work_.context()) : nullptr;
    if (memory == nullptr) return std::nullopt;
    return RowMoves{memory, 0, extent_, width_, matrix->strides[0], matrix->strides[1]};
  }

  bool has_begun() const { return has_begun_; }

  void move(const View& indices, const View& list, Span rows) {
    if (list.size() == 0) return;
    if (row_bytes_ > work_.piece_bytes()) return move_each_row(indices, list);
    if (const auto moves = in_place()) return move_in_memory(*moves, indices, list);
    const Index bytes = rows.size() * row_bytes_;
    if (indices.size() < bytes / lookup_bytes) return move_each_row(indices, list);
    if (bytes <= work_.room()) {
      Rows loaded(work_, table_);
      move_in_memory({loaded.read(rows), rows.begin, extent_, width_, width_, 1}, indices, list);
      if (function_ != nullptr) loaded.commit(rows);
      return;
    }
    if (row_bytes_ >= block_row_bytes) return move_each_row(indices, list);
    move_by_buckets(indices, list, rows);
  }

 private:
  void move_in_memory(RowMoves moves, const View& indices, const View& list) {
    const bool repeats = function_ != nullptr && list.strides[0] == 0;
    Rows listed(work_, repeats ? row_of(list, 0) : list);
    moves.has_negatives = has_negatives_;
    moves.list_stride = repeats ? 0 : width_;
    for_each_indices(work_, indices, row_bytes_, [&](Span piece, std::span<const Index> numbers) {
      moves.indices = numbers;
      has_begun_ = true;
      if (function_ != nullptr) {
        moves.list = listed.read(repeats ? Span{0, 1} : piece);
        return scatter_rows(moves, table_.dtype, *function_);
      }
      moves.list = listed.open(piece);
      gather_rows(moves, table_.dtype, work_.threads());
      listed.commit(piece);
    });
  }

  // A row may be larger than any memory.
  void move_each_row(const View& indices, const View& list) {
    for_each_indices(work_, indices, 0, [&](Span piece, std::span<const Index> numbers) {
      for (Index i = 0; i < piece.size(); ++i) {
        work_.poll();
        has_begun_ = true;
        const View row = row_of(table_, numbers[i] + (numbers[i] < 0 ? extent_ : 0));
        const View listed = row_of(list, piece.begin + i);
        if (function_ == nullptr || function_ == &copy_function) {
          const bool gathers = function_ == nullptr;
          copy_now(gathers ? row : listed, gathers ? listed : row, work_.context());
          continue;
        }
        const Step step{nullptr, function_, row.dtype, {row, listed}, row};
        evaluate(fuse({&step, 1}, [](const ArrayData&) { return true; }), work_.context());
        await_default_queues();
      }
    });
  }

  void move_by_buckets(const View& indices, const View& list, Span rows) {
    const Index room =
        work_.room({indices.size() * size_of(indices.dtype), indices.size() * row_bytes_});
    const auto fitting = static_cast<size_t>(std::max<Index>(room / row_bytes_, 1));
    const auto needed =
        static_cast<size_t>(ceil_div(rows.size(), Buckets::most(work_, row_bytes_)));
    const int shift = std::countr_zero(std::max(std::bit_floor(fitting), std::bit_ceil(needed)));
    const Index height = Index{1} << shift;
    const Index count = ceil_div(rows.size(), height);
    const auto classify = [=, extent = extent_](const std::byte* keys, Index length, Index* found) {
      const auto* numbers = reinterpret_cast<const Index*>(keys);
      for (Index i = 0; i < length; ++i)
        found[i] = (numbers[i] + (numbers[i] < 0 ? extent : 0) - rows.begin) >> shift;
    };
    Buckets buckets(work_, indices, DType::int64, count, classify);
    const View places = buckets.deal(indices);
    View values = list;
    if (function_ == nullptr) {
      values = work_.temporary(list.shape, list.dtype);
    } else if (list.strides[0] != 0) {
      values = buckets.deal(list);
    }
    for_each_piece(rows, height, [&](Span part) {
      const Span range = buckets.range((part.begin - rows.begin) >> shift);
      move(rows_of(places, range), rows_of(values, range), part);
    });
    if (function_ == nullptr) buckets.collect(values, list);
  }

  HostWork& work_;
  View table_;
  const Function* function_;
  Index extent_;
  Index width_;
  Index row_bytes_;
  bool has_negatives_ = true;
  bool has_begun_ = false;  // to move rows
};

Array flat_indices(const Array& array, const Array& indices) {
  if (array.rank() == 0 || !is_integral(indices.dtype())) {
    throw RangeError(RangeError::Of::index,
                     "indices must be integers, and the array must have an axis.");
  }
  return indices.reshape({indices.size()});
}

// The shape of array[indices].
Extents taken_shape(const Array& array, Extents shape) {
  shape.insert(shape.end(), array.shape().begin() + 1, array.shape().end());
  return shape;
}

void scatter(const Function& function, const Array& array, const Array& indices, Array values) {
  if (!array.is_writable()) fail_value("the array to be written is read-only. Copy it first.");
  Array flat = flat_indices(array, indices);
  if (flat.may_overlap(array)) flat = flat.astype(DType::int64);
  const Extents shape = taken_shape(array, indices.shape());
  while (values.rank() > count_of(shape) && values.shape()[0] == 1) values = values[{Slice::at(0)}];
  if (values.dtype() != array.dtype() || values.may_overlap(array))
    values = full(values.shape(), values, array.dtype());
  const Array list = values.broadcast_to(shape).reshape(taken_shape(array, flat.shape()));
  if (flat.size() == 0) return;
  HostWork work({{view_of(array), true, true}, {view_of(flat)}, {view_of(list)}});
  RowMover mover(work, view_of(array), &function);
  const Span rows = mover.check(reach_of_indices(work, view_of(flat)));
  try {
    work.run([&] { mover.move(view_of(flat), view_of(list), rows); });
  } catch (const Error& error) {
    if (!mover.has_begun() && !work.context().group) throw;  // ranks might not agree on that
    view_of(array).base->failure = std::make_exception_ptr(
        Error(EINFOLD_ERROR_VALUE,
              concat("this array is partly old and partly new, since an assignment to it failed. ",
                     "Compute it again.\n  The failure was: ", error.what())));
    throw;
  }
}

}  // namespace

Array take(const Array& array, const Array& indices) {
  if (auto small = try_small_take(view_of(array), view_of(indices), *current_context()))
    return *small;
  announce_waiting();
  const Array flat = flat_indices(array, indices);
  if (flat.size() == 0) return empty(taken_shape(array, indices.shape()), array.dtype());
  HostWork work({{view_of(array)}, {view_of(flat)}});
  RowMover mover(work, view_of(array), nullptr);
  const Span rows = mover.in_place() ? Span{} : mover.check(reach_of_indices(work, view_of(flat)));
  const View result = work.result(taken_shape(array, indices.shape()), array.dtype());
  const View list = result.size() > 0 ? *result.reshaped(taken_shape(array, flat.shape())) : result;
  work.run([&] { mover.move(view_of(flat), list, rows); });
  return ArrayAccess::wrap(result);
}

void put(const Array& array, const Array& indices, const Array& values) {
  scatter(copy_function, array, indices, values);
}

Array bincount(const Array& bins, const std::optional<Array>& weights, Index least_length) {
  if (bins.rank() != 1)
    fail_value("bincount takes a vector, not an array of shape ", format_shape(bins.shape()), ".");
  if (!is_integral(bins.dtype()))
    fail_type("bincount takes integers, not ", name_of(bins.dtype()), ".");
  if (least_length < 0) fail_value("minlength must not be negative, but is ", least_length, ".");
  if (weights && weights->shape() != bins.shape()) {
    fail_value("there are ", bins.size(), " numbers to count, but weights of shape ",
               format_shape(weights->shape()), ".");
  }
  const Array terms = weights.value_or(Array(1).broadcast_to(bins.shape()));
  HostWork work({{view_of(bins)}, {view_of(terms)}});
  const Reach reach = reach_of_indices(work, view_of(bins));
  if (reach.low < 0) fail_value("bincount takes no negative numbers, but got ", reach.low, ".");
  const Index length = std::max(std::min(reach.high, size_limit) + 1, least_length);
  const View totals = work.result({length}, terms.dtype());
  work.run([&] {
    copy_now(View(Constant{}, totals.dtype).broadcast_to({length}), totals, work.context());
    RowMover mover(work, totals, &find_function("add"));
    if (bins.size() > 0) mover.move(view_of(bins), view_of(terms), mover.check(reach));
  });
  return ArrayAccess::wrap(totals);
}

void apply_at(std::string_view function, const Array& array, const Array& indices,
              const Array& values) {
  scatter(find_join(function, "apply_at"), array, indices, values);
}

}  // namespace einfold::arrays
