#include "array/tiled_products.h"

#include <algorithm>

#include "array/algebra.h"
#include "array/evaluate.h"
#include "runtime/progress.h"

namespace einfold::arrays {
namespace {

// On the CPU a tile should stay in the last cache. On a GPU it must repay a wait for the device.
constexpr Index most_cpu_tile_bytes = 8 * MiB;
constexpr Index most_gpu_tile_bytes = GiB;

// A result must be this many times a tile, and this many times its operands.
constexpr Index least_saving = 4;

Index product_tile_bytes(const Context& context) {
  return std::clamp(context.first_share().resting / 8, KiB,
                    context.gpus.empty() ? most_cpu_tile_bytes : most_gpu_tile_bytes);
}

// The label of the product that lies along this axis of a view of its result.
Label label_along(const View& view, int axis, const Step& product) {
  const View& out = product.out;
  for (int own = 0; own < out.ndim() && view.shape[axis] > 1; ++own) {
    if (out.shape[own] == view.shape[axis] && out.strides[own] == view.strides[axis])
      return product.product->expression.output.axes[own];
  }
  return no_label;
}

// One window on a product's result, which is filled for each tile.
class ProductWindow {
 public:
  ProductWindow(const Step& product, const View& view, int window)
      : step_(product), window_(window) {
    for (int axis = 0; axis < view.ndim(); ++axis)
      labels_.push_back(label_along(view, axis, product));
  }

  // A tile is as square as it can be, since each operand is read once for each tile of the other's
  // axes. Outer axes are cut first, which leaves the inner ones contiguous.
  Extents choose_block(Extents block, Index elements) const {
    const Expression& expression = step_.product->expression;
    std::array<std::vector<int>, 3>
        sides;  // the first operand's axes, the second's, and shared ones
    for (const Label label : expression.output.labels) {
      const bool is_first = has(expression.inputs.front().labels, label);
      const int side = has(expression.inputs.back().labels, label) ? 1 + (is_first ? 1 : 0) : 0;
      sides.at(side).push_back(axis_of(label));
    }
    const auto size = [&](int side) { return volume(project(block, sides.at(side))); };
    while (volume(block) > elements) {
      const int larger = size(0) >= size(1) ? 0 : 1;
      const std::vector<int>& axes = sides.at(size(2) > 1 ? 2 : larger);
      Index& extent = block[*std::ranges::find_if(axes, [&](int axis) { return block[axis] > 1; })];
      extent = ceil_div(extent, 2);
    }
    return block;
  }

  void allocate(const Extents& block, const Context& context) {
    buffer_ = new_view(block, step_.out.dtype).base;
    place(*buffer_, context);
  }

  void fill(const Box& tile, Fusion& fusion, const Context& context) const {
    const Expression& expression = step_.product->expression;
    std::vector<View> operands;
    for (int i = 0; i < count_of(step_.inputs); ++i)
      operands.push_back(step_.inputs[i].cut(box_in(step_.inputs[i], expression.inputs[i], tile)));
    const View result(step_.out.dtype, box_in(step_.out, expression.output, tile).extents, buffer_);
    contract_claimed(step_.product->subscripts, operands, result, context);
    View& view = fusion.windows[window_].view = View(result.dtype, tile.extents, buffer_);
    for (int own = 0; own < result.ndim(); ++own) {
      const Label label = expression.output.axes[own];
      if (label != no_label) view.strides[axis_of(label)] = result.strides[own];
    }
  }

 private:
  int axis_of(Label label) const {
    return static_cast<int>(std::ranges::find(labels_, label) - labels_.begin());
  }

  Box box_in(const View& view, const Term& term, const Box& tile) const {
    Box box = Box::whole(view.shape);
    for (int axis = 0; axis < view.ndim(); ++axis) {
      if (term.axes[axis] == no_label || !has(labels_, term.axes[axis])) continue;
      box.origin[axis] = tile.origin[axis_of(term.axes[axis])];
      box.extents[axis] = tile.extents[axis_of(term.axes[axis])];
    }
    return box;
  }

  const Step& step_;
  int window_;
  Labels labels_;  // for each axis of the pass
  std::shared_ptr<ArrayData> buffer_;
};

// The tiles of a strip differ only along the reduced axes. Each leaves a partial result, and those
// are joined before the next strip.
void evaluate_strip(const Fusion& whole, const Box& strip, const Extents& block,
                    std::span<const ProductWindow> products, const Context& context) {
  const Chunks tiles(strip, block);
  const int ndim = count_of(block);
  Extents partial_shape = strip.extents;
  for (int axis = 0; axis < ndim; ++axis) {
    if (has_axis(whole.reduced, axis)) partial_shape[axis] = 1;
  }
  partial_shape.insert(partial_shape.begin(), tiles.count());
  std::vector<Fusion> joins;
  for (const Accumulator& each : whole.accumulators) {
    if (tiles.count() == 1) break;
    const View partials = new_view(partial_shape, each.fold.partial_type());
    place(*partials.base, context);
    View target = whole.windows[each.window].view.cut(strip);
    target.shape = partial_shape;
    target.strides.insert(target.strides.begin(), 0);
    joins.push_back(fuse_partials(each.fold, partials, (whole.reduced << 1U) | 1U, target));
  }
  for (Index number = 0; number < tiles.count(); ++number) {
    check_stop(current_should_stop());
    const Box tile = tiles[number];
    Fusion fusion = whole;
    fusion.shape = tile.extents;
    for (Window& window : fusion.windows) window.view = window.view.cut(tile);
    for (const ProductWindow& product : products) product.fill(tile, fusion, context);
    for (size_t i = 0; i < joins.size(); ++i) {
      View own = joins[i].windows[0].view;
      own.offset = own.bytes_to(std::array{number});
      own.shape.erase(own.shape.begin());
      own.strides.erase(own.strides.begin());
      fusion.windows[fusion.accumulators[i].window].view = own.broadcast_to(tile.extents);
      fusion.accumulators[i].stays_partial = true;
    }
    evaluate(std::move(fusion), context);
  }
  for (Fusion& join : joins) evaluate(std::move(join), context);
}

}  // namespace

bool is_worth_deferring(const Tensor& result, const std::vector<Array>& operands,
                        const Context& context) {
  if (!context.is_plain || context.gpus.size() > 1 || operands.size() != 2 ||
      count_of(result.shape) >= most_dimensions)
    return false;
  const Index elements = checked_volume(result.shape, 1, "an array") / least_saving;
  return elements > operands[0].size() + operands[1].size() &&
         elements > product_tile_bytes(context) / size_of(result.dtype);
}

bool reads_whole_product(const View& view, const Step& product) {
  Labels seen;
  for (int axis = 0; axis < view.ndim(); ++axis) {
    const Label label = label_along(view, axis, product);
    if (view.shape[axis] > 1 && (label == no_label || has(seen, label))) return false;
    seen.push_back(label);
  }
  return view.offset == 0 && view.dtype == product.out.dtype && view.size() == product.out.size() &&
         view.ndim() < most_dimensions;
}

void run_product(const Step& product, const Context& context) {
  for (const View& input : product.inputs) place(*input.base, context);
  contract_claimed(product.product->subscripts, product.inputs, product.out, context);
}

bool evaluate_with_products(const Fusion& fusion, std::span<const Step> products,
                            const Context& context) {
  if (!fits_a_kernel(fusion)) return false;
  std::vector<ProductWindow> windows;
  Index element_bytes = 0;
  for (int i = 0; i < count_of(fusion.windows); ++i) {
    const View& view = fusion.windows[i].view;
    const auto product =
        std::ranges::find(products, view.base, [](const Step& step) { return step.out.base; });
    if (product == products.end()) {
      if (view.base) place(*view.base, context);
      continue;
    }
    for (const View& input : product->inputs) place(*input.base, context);
    windows.emplace_back(*product, view, i);
    element_bytes += size_of(view.dtype);
  }
  const Extents block =
      windows.front().choose_block(fusion.shape, product_tile_bytes(context) / element_bytes);
  for (ProductWindow& window : windows) window.allocate(block, context);
  Extents strip = block;
  for (int axis = 0; axis < count_of(block); ++axis) {
    if (has_axis(fusion.reduced, axis)) strip[axis] = fusion.shape[axis];
  }
  const Chunks strips(Box::whole(fusion.shape), strip);
  for (Index number = 0; number < strips.count(); ++number)
    evaluate_strip(fusion, strips[number], block, windows, context);
  return true;
}

}  // namespace einfold::arrays
