// Subscripts, and after a null byte the operands' extents, a byte each.
#include "expr/expression.h"
#include "harness.h"

void einfold::fuzz::parse(std::string_view input) {
  const std::string_view text = input.substr(0, input.find('\0'));
  std::string_view extents = input.substr(std::min(text.size() + 1, input.size()));
  const auto next = [&](Index otherwise) {
    if (extents.empty()) return otherwise;
    const Index extent = extents.front() & 3;
    extents.remove_prefix(1);
    return extent;
  };
  const Subscripts subscripts(text);
  std::vector<Shape> shapes;
  for (const Subscripts::Term& term : subscripts.inputs) {
    Shape& shape = shapes.emplace_back();
    for (const Index label : term) {
      for (Index n = label == Subscripts::ellipsis ? next(1) : 1; n > 0; --n) {
        shape.push_back(next(2));
      }
    }
  }
  const Expression expression = make_expression(subscripts, shapes);
  for (size_t i = 0; i < shapes.size(); ++i) {
    require(expression.inputs[i].axes.size() == shapes[i].size());
  }
  require(count_of(expression.output_shape()) <= max_dimensions);
}
