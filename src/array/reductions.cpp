// The public functions that reduce or accumulate.
#include <numbers>

#include "array/at_once.h"
#include "array/backlog.h"
#include "array/primitives/joins.h"
#include "array/primitives/scan.h"
#include "base/errors.h"

namespace einfold::arrays {
namespace {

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

constexpr Function scaled_multiply{"multiply", 2, Rule::same, formula::Op::scaled_multiply, true};

DType widest_of(DType dtype) {
  return is_integral(dtype) ? dtype : promote(std::array{dtype, DType::float64});
}

Array log_modulus(const Array& array) {
  if (kind_of(array.dtype()) == Kind::complex)
    return arrays::apply("log", {array.astype(DType::complex128)}).astype(DType::float64);
  return arrays::apply("log", {arrays::apply("absolute", {array.astype(DType::float64)})});
}

// Factors are grouped in another order than NumPy's, and a group may overflow where no running
// product does: the even elements of [2, 0.5, 2, 0.5, ...]. So products drop powers of a scale, and
// the sum of the factors' logarithms tells how many were dropped.
Array unscaled(const Array& product, const Array& logarithms, DType dtype) {
  constexpr double bits = formula::product_scale_bits;
  constexpr double most_dropped = 5;  // the result is 0 or infinite from here on
  const Array dropped =
      arrays::apply("rint", {(logarithms - log_modulus(product)) / (bits * std::numbers::ln2)});
  const Array bounded =
      arrays::apply("minimum", {arrays::apply("maximum", {dropped, -most_dropped}), most_dropped});
  const Array third = arrays::apply("exp2", {bounded * (bits / 3)});
  const Array is_regular = arrays::apply("isfinite", {logarithms});
  return arrays::apply("where", {is_regular, product * third * third * third, product})
      .astype(dtype);
}

// A group of neighbours is a quotient of two running products. If those are moderate, no group has
// overflowed or underflowed.
bool is_moderate(const Array& running) {
  constexpr double limit = 0x1p500;
  const Array sizes = arrays::apply("absolute", {running}).astype(DType::float64);
  const Array fits =
      arrays::apply("less", {1 / limit, sizes}) * arrays::apply("less", {sizes, limit});
  return reduce(Reduction::all, fits).item<bool>();
}

// A recursive scan: the scan of the pairs gives the odd positions, from which the even ones follow.
// Pairs are kept in the widest type, since they may round or overflow where running results do not.
Array scan(const Function& function, const Array& array, int axis, DType dtype) {
  const Index extent = array.shape()[axis];
  if (extent < 2) return array.astype(dtype);
  const bool is_exact = function.op == formula::Op::minimum || function.op == formula::Op::maximum;
  const DType wide = is_exact ? dtype : widest_of(dtype);
  const auto along = [&](const Array& whole, Index start, Index stop, Index step) {
    std::vector<Slice> index(axis + 1);
    index[axis] = {start, stop, step};
    return whole[index];
  };
  const auto join = [&](const Array& a, const Array& b, const Array& out) {
    submit({current_context(), &function, wide, {view_of(a), view_of(b)}, view_of(out)});
    return out;
  };
  const Array seconds = along(array, 1, extent, 2);
  const Array odd =
      scan(function, join(along(array, 0, extent - 1, 2), seconds, empty(seconds.shape(), wide)),
           axis, wide);
  Array result = empty(array.shape(), dtype);
  along(result, 0, 1, 1).assign(along(array, 0, 1, 1));
  along(result, 1, extent, 2).assign(odd);
  join(along(odd, 0, (extent - 1) / 2, 1), along(array, 2, extent, 2), along(result, 2, extent, 2));
  return result;
}

// One reduction step. A product of floats comes out scaled.
Array folded(Reduction reduction, const Array& array, const Over& over) {
  const AxisSet reduced = axes_of(over, array.rank());
  const bool finds_position = reduction >= Reduction::argmin;
  const DType dtype = reduced_type(reduction, array.dtype(), over);
  Extents shape;
  for (int axis = 0; axis < array.rank(); ++axis) {
    if (!has_axis(reduced, axis)) shape.push_back(array.shape()[axis]);
    if (has_axis(reduced, axis) && over.keep_axes) shape.push_back(1);
  }
  Array result = ArrayAccess::wrap(new_view(shape, finds_position ? DType::int64 : dtype));
  const std::shared_ptr<const Context> context = current_context();
  const View* input = &view_of(array);
  if (try_at_once({nullptr, dtype, {&input, 1}, input->shape, view_of(result), reduction, reduced},
                  *context))
    return result;
  const Extents reduced_shape = only(array.shape(), reduced);
  if (volume(reduced_shape) == 0) {
    if (finds_position || reduction == Reduction::min || reduction == Reduction::max) {
      fail_value("the ", reduction_name(reduction), " of a zero-size array has no value.");
    }
    result.assign(reduction == Reduction::prod || reduction == Reduction::all);
    return result;
  }
  const View out(result.dtype(), only(array.shape(), ~reduced), view_of(result).base);
  Step step{context, nullptr, dtype, {*input}, out.broadcast_to(array.shape()), reduction, reduced};
  if (finds_position)
    step.inputs.push_back(view_of(positions(reduced_shape)).broadcast_to(array.shape()));
  submit(std::move(step));
  return result;
}

}  // namespace

Array reduce(Reduction reduction, const Array& array, const Over& over) {
  if (reduction == Reduction::mean)
    return scaled_sum(array, over, static_cast<double>(count_over(array, over)));
  if (reduction >= Reduction::argmin && kind_of(array.dtype()) == Kind::complex) {
    // A register pair has no room for a position beside a complex number.
    const Reduction extreme = reduction == Reduction::argmin ? Reduction::min : Reduction::max;
    const Array is_it = arrays::apply("equal", {array, reduce(extreme, array, {over.axes, true})});
    return reduce(Reduction::argmax, is_it + arrays::apply("isnan", {array}), over);
  }
  const DType dtype = reduced_type(reduction, array.dtype(), over);
  if (reduction != Reduction::prod || is_integral(dtype)) return folded(reduction, array, over);
  const Array factors = array.astype(dtype);
  const Array logarithms =
      folded(Reduction::sum, log_modulus(factors), {over.axes, over.keep_axes});
  return unscaled(folded(reduction, factors, {over.axes, over.keep_axes, widest_of(dtype)}),
                  logarithms, dtype);
}

Array variance(const Array& array, const Over& over, double correction) {
  const Array deviation = array - reduce(Reduction::mean, array, {over.axes, true, over.dtype});
  const bool is_complex = kind_of(deviation.dtype()) == Kind::complex;
  const Array squares = is_complex ? (deviation * arrays::apply("conjugate", {deviation}))
                                         .astype(real_type_of(deviation.dtype()))
                                   : deviation * deviation;
  return scaled_sum(squares, over,
                    std::max(static_cast<double>(count_over(array, over)) - correction, 0.0));
}

Array accumulate(std::string_view function, const Array& array, int axis) {
  const Function& join = find_join(function, "accumulate");
  axis = checked_axis(axis, array.rank());
  if (const auto context = current_context(); context->machine.is_cpu() && !context->group)
    return scan_on_host(join, array, axis);
  const DType dtype = array.dtype();
  if (Array plain = scan(join, array, axis, dtype);
      function != "multiply" || is_integral(dtype) || is_moderate(plain)) {
    return plain;
  }
  const Array logarithms = scan(find_function("add"), log_modulus(array), axis, DType::float64);
  return unscaled(scan(scaled_multiply, array, axis, widest_of(dtype)), logarithms, dtype);
}

}  // namespace einfold::arrays
