#include "schedule/layout.h"

#include <algorithm>

namespace einfold {
namespace {

// The larger operand's order, with the other's own labels where the last summed one was. Both the
// reads and the writes of the step then run through memory in the same order.
Labels inherited_order(const Labels& large, const Labels& small, const Labels& result) {
  Labels order;
  size_t gap = 0;
  for (const Label label : large) {
    if (has(result, label)) {
      order.push_back(label);
    } else {
      gap = order.size();
    }
  }
  for (const Label label : small) {
    if (has(result, label) && !has(large, label)) {
      order.insert(order.begin() + static_cast<std::ptrdiff_t>(gap++), label);
    }
  }
  return order;
}

}  // namespace

void choose_layouts(Piece& whole, const Expression& expression) {
  const Labels none;
  for (Value& value : whole) {
    if (value.home) continue;
    const Labels& left = whole[value.left].labels;
    const Labels& right = value.right == no_value ? none : whole[value.right].labels;
    value.labels = expression.volume(left) >= expression.volume(right)
                       ? inherited_order(left, right, value.labels)
                       : inherited_order(right, left, value.labels);
  }
}

}  // namespace einfold
