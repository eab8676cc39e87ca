// The public functions that reduce or accumulate.
#include "array/backlog.h"
#include "base/errors.h"

namespace einfold::arrays {
namespace {

constexpr std::array reduction_names{"sum", "prod",   "min",    "max", "all",
                                     "any", "argmin", "argmax", "mean"};

AxisSet axes_of(const Over& over, int rank) {
  if (!over.axes) return rank == 0 ? 0 : ~AxisSet{0} >> (64 - rank);
  AxisSet set = 0;
  for (const int given : *over.axes) {
    const int axis = checked_axis(given, rank);
    if (has_axis(set, axis)) fail_value("axis ", axis, " is repeated in a reduction.");
    set |= AxisSet{1} << axis;
  }
  return set;
}

// The shape with extent 1 on every axis outside `axes`.
Extents only(Extents shape, AxisSet axes) {
  for (int axis = 0; axis < count_of(shape); ++axis) {
    if (!has_axis(axes, axis)) shape[axis] = 1;
  }
  return shape;
}

Index count_over(const Array& array, const Over& over) {
  return volume(only(array.shape(), axes_of(over, array.rank())));
}

DType reduced_type(Reduction reduction, DType dtype, const Over& over) {
  if (reduction == Reduction::all || reduction == Reduction::any) return DType::boolean;
  if (reduction > Reduction::prod) return dtype;
  if (over.dtype || !is_integral(dtype)) return over.dtype.value_or(dtype);
  return kind_of(dtype) == Kind::unsigned_integer ? DType::uint64 : DType::int64;
}

// sum / divisor, with 16-bit floats summed as singles.
Array scaled_sum(const Array& array, Over over, double divisor) {
  const DType dtype =
      over.dtype.value_or(is_integral(array.dtype()) ? DType::float64 : array.dtype());
  over.dtype = accumulator_of(dtype);
  const Array quotient = reduce(Reduction::sum, array, over) / divisor;
  return quotient.dtype() == dtype ? quotient : quotient.astype(dtype);
}

}  // namespace

Array reduce(Reduction reduction, const Array& array, const Over& over) {
  if (reduction == Reduction::mean)
    return scaled_sum(array, over, static_cast<double>(count_over(array, over)));
  const char* name = reduction_names.at(static_cast<size_t>(reduction));
  const AxisSet reduced = axes_of(over, array.rank());
  const bool finds_position = reduction >= Reduction::argmin;
  if (finds_position && kind_of(array.dtype()) == Kind::complex) {
    // A register pair has no room for a position beside a complex number.
    const Reduction extreme = reduction == Reduction::argmin ? Reduction::min : Reduction::max;
    const Array is_it = arrays::apply("equal", {array, reduce(extreme, array, {over.axes, true})});
    return reduce(Reduction::argmax, is_it + arrays::apply("isnan", {array}), over);
  }
  const DType dtype = reduced_type(reduction, array.dtype(), over);
  const Array result = ArrayAccess::wrap(
      new_view(only(array.shape(), ~reduced), finds_position ? DType::int64 : dtype));
  const Extents reduced_shape = only(array.shape(), reduced);
  if (volume(reduced_shape) == 0) {
    if (finds_position || reduction == Reduction::min || reduction == Reduction::max) {
      fail_value("the ", name, " of a zero-size array has no value.");
    }
    result.assign(reduction == Reduction::prod || reduction == Reduction::all);
  } else {
    Step step{current_context(),
              nullptr,
              dtype,
              {view_of(array)},
              view_of(result).broadcast_to(array.shape()),
              reduction,
              reduced};
    if (finds_position)
      step.inputs.push_back(view_of(positions(reduced_shape)).broadcast_to(array.shape()));
    submit(std::move(step));
  }
  Extents shape;
  for (int axis = 0; axis < array.rank(); ++axis) {
    if (over.keep_axes || !has_axis(reduced, axis)) shape.push_back(result.shape()[axis]);
  }
  return result.reshape(shape);
}

Array variance(const Array& array, const Over& over, double correction) {
  const Array deviation = array - reduce(Reduction::mean, array, {over.axes, true, over.dtype});
  const bool is_complex = kind_of(deviation.dtype()) == Kind::complex;
  const Array squares = is_complex ? (deviation * arrays::apply("conjugate", {deviation}))
                                         .astype(real_type(deviation.dtype()))
                                   : deviation * deviation;
  return scaled_sum(squares, over,
                    std::max(static_cast<double>(count_over(array, over)) - correction, 0.0));
}

// A recursive scan: the scan of the pairs gives the odd positions, from which the even ones follow.
Array accumulate(std::string_view function, const Array& array, int axis) {
  if (function != "add" && function != "multiply" && function != "minimum" &&
      function != "maximum") {
    fail_value("accumulate is not covered for ", function, ".");
  }
  axis = checked_axis(axis, array.rank());
  const Index extent = array.shape()[axis];
  if (extent < 2) return array.astype(array.dtype());
  const auto along = [&](const Array& whole, Index start, Index stop, Index step) {
    std::vector<Slice> index(axis + 1);
    index[axis] = {start, stop, step};
    return whole[index];
  };
  const Array odd = accumulate(
      function,
      arrays::apply(function, {along(array, 0, extent - 1, 2), along(array, 1, extent, 2)}), axis);
  Array result = empty(array.shape(), array.dtype());
  along(result, 0, 1, 1).assign(along(array, 0, 1, 1));
  along(result, 1, extent, 2).assign(odd);
  arrays::apply(function, {along(odd, 0, (extent - 1) / 2, 1), along(array, 2, extent, 2)},
                along(result, 2, extent, 2));
  return result;
}

}  // namespace einfold::arrays
