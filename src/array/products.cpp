// tensordot: a contraction, or else a sum of products that fuses with its neighbours.
#include <algorithm>
#include <numeric>

#include "array/at_once.h"
#include "array/context.h"
#include "array/view.h"
#include "base/errors.h"

namespace einfold::arrays {
namespace {

// From this size on, BLAS's matrix-vector kernels repay the cost of planning a contraction.
constexpr Index least_contracted_elements = Index{1} << 20;

// A permutation that moves `axes` to the front (`before`) or the back, and keeps the others' order.
std::vector<int> with_other_axes(const std::vector<int>& axes, int rank, bool before) {
  std::vector<int> order;
  for (int axis = 0; axis < rank; ++axis) {
    if (std::ranges::count(axes, axis) == 0) order.push_back(axis);
  }
  order.insert(before ? order.begin() : order.end(), axes.begin(), axes.end());
  return order;
}

// The choice ignores where the arrays are stored, so the same product always rounds the same way.
bool suits_contraction(const Array& a, const Array& b, int summed) {
  if (summed == 0 || (summed == a.rank() && summed == b.rank())) return false;
  if (summed < a.rank() && summed < b.rank()) return true;
  const std::shared_ptr<const Context> context = current_context();
  const Index elements = std::max(a.size(), b.size());
  return !context->group && a.dtype() == b.dtype() && is_blas_type(a.dtype()) &&
         elements >= least_contracted_elements &&
         elements * size_of(a.dtype()) <= context->first_share().resting;
}

// The product of two small matrices, or of a small array and a vector, if it can run at once. The
// last axis of `a` and the first of `b` are summed.
std::optional<Array> small_product(const View& a, const View& b) {
  static const Function& multiply = find_function("multiply");
  const std::shared_ptr<const Context> context = current_context();
  const bool has_matrices = a.ndim() == 2 && b.ndim() == 2 && !context->settings.dtype;
  if (context->most_at_once == 0 || a.dtype != b.dtype || !is_blas_type(a.dtype) ||
      (!has_matrices && b.ndim() != 1))
    return {};
  Extents shape(a.shape.begin(), a.shape.end() - 1);
  if (has_matrices) shape.push_back(b.shape[1]);
  View out = new_view(shape, a.dtype);
  const std::array inputs{&a, &b};
  const SmallStep step{
      &multiply, a.dtype, inputs, a.shape, out, Reduction::sum, AxisSet{1} << (a.ndim() - 1)};
  if (!(has_matrices ? try_small_product(a, b, out, *context) : try_at_once(step, *context)))
    return {};
  return ArrayAccess::wrap(std::move(out));
}

}  // namespace

Array tensordot(const Array& a, const Array& b, std::vector<int> a_axes, std::vector<int> b_axes) {
  const int summed = count_of(a_axes);
  bool are_aligned = a_axes.size() == b_axes.size();
  for (int i = 0; i < summed && are_aligned; ++i) {
    a_axes[i] = checked_axis(a_axes[i], a.rank());
    b_axes[i] = checked_axis(b_axes[i], b.rank());
    are_aligned = a.shape()[a_axes[i]] == b.shape()[b_axes[i]];
  }
  if (!are_aligned) {
    fail_value("the shapes ", format_shape(a.shape()), " and ", format_shape(b.shape()),
               " are not aligned for a product.");
  }
  if (summed == 1 && a_axes[0] == a.rank() - 1 && b_axes[0] == 0) {
    if (std::optional<Array> small = small_product(view_of(a), view_of(b))) return *small;
  }
  // `a` takes the first labels and `b` the last. The two ranges overlap in the summed labels.
  Array left = a.transpose(with_other_axes(a_axes, a.rank(), false));
  Array right = b.transpose(with_other_axes(b_axes, b.rank(), true));
  const int first_summed = a.rank() - summed;
  Subscripts::Term labels(first_summed + b.rank());
  std::iota(labels.begin(), labels.end(), 0);
  if (suits_contraction(a, b, summed)) {
    Subscripts::Term kept = labels;
    kept.erase(kept.begin() + first_summed, kept.begin() + a.rank());
    const std::vector<Subscripts::Term> terms{{labels.begin(), labels.begin() + a.rank()},
                                              {labels.begin() + first_summed, labels.end()}};
    return einsum(Subscripts(terms, kept), {left, right});
  }
  const DType dtype = promote(std::array{a.dtype(), b.dtype()});
  if (accumulator_of(dtype) != dtype) right = right.astype(accumulator_of(dtype));
  Extents shape = left.shape();
  shape.resize(labels.size(), 1);
  const std::vector<int> axes(labels.begin() + first_summed, labels.begin() + a.rank());
  const Array sum =
      reduce(Reduction::sum, left.reshape(shape) * right, {axes, false, accumulator_of(dtype)});
  return sum.dtype() == dtype ? sum : sum.astype(dtype);
}

}  // namespace einfold::arrays
