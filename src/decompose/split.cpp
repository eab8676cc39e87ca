#include "decompose/split.h"

#include "base/errors.h"
#include "runtime/plan_cache.h"

namespace einfold::splitting {
namespace {

std::string quoted(const Indices& labels) {
  std::string text;
  for (const Index label : labels) text += encode_utf8(label);
  return concat("'", text, "'");
}

// The terms on each side of the arrow, or nothing if there is more than labels and commas to them.
std::vector<std::vector<Indices>> parse_sides(std::string_view text) {
  std::vector<std::vector<Indices>> sides{{Indices{}}};
  for (std::string_view rest = trim(text); !rest.empty();) {
    const Index code = take_utf8(rest);
    if (code < 0) fail_value("the subscripts are not valid UTF-8.");
    rest = trim(rest);
    if (code == '-' && rest.starts_with('>')) {
      rest = trim(rest.substr(1));
      sides.push_back({Indices{}});
    } else if (code == ',') {
      sides.back().emplace_back();
    } else if (code == '.' || code == '-' || code == '>') {
      return {};
    } else {
      sides.back().back().push_back(code);
    }
  }
  return sides;
}

Split parse_anew(std::string_view text) {
  const auto sides = parse_sides(text);
  if (sides.size() != 2 || sides[1].size() != 2) {
    fail_value("the subscripts '", text,
               "' must have two results and no ellipsis, as in 'ijk->ix,xjk'.");
  }
  Split split{sides[0], {sides[1][0], sides[1][1]}};
  Indices shared = split.results[0];
  std::erase_if(shared, [&](Index label) { return !holds(split.results[1], label); });
  if (shared.size() != 1) {
    fail_value("the results ", quoted(split.results[0]), " and ", quoted(split.results[1]),
               " have ", shared.size(),
               " labels in common, but must have exactly one: the new label between them.");
  }
  for (Indices& term : split.results) {
    for (const Index label : term) {
      const auto has_it = [&](const Indices& input) { return holds(input, label); };
      if (std::ranges::count(term, label) > 1) {
        fail_value("the result ", quoted(term), " has the label ", quoted({label}), " twice.");
      }
      if (label != shared[0] && std::ranges::none_of(split.inputs, has_it)) {
        fail_value("the result ", quoted(term), " has ", quoted({label}),
                   ", which no operand has.");
      }
    }
    std::ranges::replace(term, shared[0], new_label);
  }
  return split;
}

}  // namespace

std::shared_ptr<const Split> parse_split(std::string_view text) {
  const PlanKey key(text);
  auto& cache = PlanCache<Split>::instance();
  std::shared_ptr<const Split> split = cache.find(key);
  if (!split) cache.insert(key, split = std::make_shared<const Split>(parse_anew(text)));
  return split;
}

void require_rearrangement(const Split& split) {
  Indices kept = joined(split.results[0], split.results[1]);
  std::erase(kept, new_label);
  if (split.inputs.size() == 1 && std::ranges::is_permutation(split.inputs[0], kept)) return;
  fail_value("decompose takes one operand, whose labels must be ", quoted(kept),
             " in some order. To contract or sum first, use contract_decompose.");
}

Extents extents_of(const Split& split, const std::vector<Tensor>& operands) {
  if (operands.size() != split.inputs.size()) {
    fail_value("the subscripts name ", counted(count_of(split.inputs), "operand"), ", not ",
               operands.size(), ".");
  }
  Extents extents;
  for (int i = 0; i < count_of(operands); ++i) {
    const Shape& shape = operands[i].shape;
    const Indices& term = split.inputs[i];
    check_layout(operands[i], concat("operand ", i));
    if (operands[i].is_block()) fail_value("decompose takes whole tensors, not blocks of ranks.");
    if (shape.size() != term.size()) {
      fail_value("operand ", i, " has ", counted(count_of(shape), "dimension"), ", but ",
                 counted(count_of(term), "label"), ".");
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      Index& known = extents.try_emplace(term[axis], 1).first->second;
      if (known == 1) known = shape[axis];
      if (shape[axis] == 1 || shape[axis] == known) continue;
      fail_value("label ", quoted({term[axis]}), " has extent ", shape[axis], " in operand ", i,
                 ", against ", known, " before.");
    }
  }
  return extents;
}

Shape shape_of(const Indices& labels, const Extents& extents) {
  Shape shape;
  shape.reserve(labels.size());
  for (const Index label : labels) shape.push_back(extents.at(label));
  return shape;
}

Index volume(const Indices& labels, const Extents& extents) {
  double product = 1;  // exact where it is used
  for (const Index label : labels) product *= static_cast<double>(extents.at(label));
  if (product > 0 && product < 0x1p53) return static_cast<Index>(product);
  return checked_volume(shape_of(labels, extents), 1, "the matrix to split");
}

Indices joined(Indices first, const Indices& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Extents Labelled::extents() const {
  Extents extents;
  for (size_t axis = 0; axis < labels.size(); ++axis) extents[labels[axis]] = tensor.shape[axis];
  return extents;
}

Index Labelled::stride(Index label) const {
  Index dense = 1;
  for (int axis = count_of(labels) - 1; axis >= 0; --axis) {
    if (labels[axis] == label) return tensor.strides.empty() ? dense : tensor.strides[axis];
    dense *= std::max<Index>(tensor.shape[axis], 1);
  }
  return 0;
}

Labelled Labelled::permuted(const Indices& order) const {
  Labelled view{tensor, order};
  view.tensor.strides.resize(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis) {
    view.tensor.shape[axis] = tensor.shape[std::ranges::find(labels, order[axis]) - labels.begin()];
    view.tensor.strides[axis] = stride(order[axis]);
  }
  return view;
}

std::optional<Tensor> Labelled::as_matrix(const Indices& rows, const Indices& columns) const {
  const Indices order = joined(rows, columns);
  if (order.size() != labels.size()) return std::nullopt;
  const Tensor view = permuted(order).tensor;
  Tensor matrix = tensor;
  matrix.shape = matrix.strides = {1, 1};
  for (int axis = count_of(order) - 1; axis >= 0; --axis) {
    const int side = axis < count_of(rows) ? 0 : 1;
    if (view.shape[axis] == 1) continue;
    if (matrix.shape[side] == 1) matrix.strides[side] = view.strides[axis];
    if (view.strides[axis] != matrix.strides[side] * matrix.shape[side]) return std::nullopt;
    matrix.shape[side] *= view.shape[axis];
  }
  return matrix;
}

Labelled unfolded(const Tensor& matrix, const Indices& rows, const Indices& columns,
                  const Extents& extents) {
  Labelled view{{matrix.data, matrix.dtype, {}, {}, matrix.place, matrix.device, matrix.path}, {}};
  view.tensor.conjugated = matrix.conjugated;
  view.tensor.backing = matrix.backing;
  view.labels.reserve(rows.size() + columns.size());
  for (const Indices* side : {&rows, &columns})
    view.labels.insert(view.labels.end(), side->begin(), side->end());
  view.tensor.shape = shape_of(view.labels, extents);
  view.tensor.strides.resize(view.labels.size());
  std::array next{matrix.strides.at(0), matrix.strides.at(1)};  // along the rows and the columns
  for (int axis = count_of(view.labels) - 1; axis >= 0; --axis) {
    Index& stride = next[axis < count_of(rows) ? 0 : 1];
    view.tensor.strides[axis] = stride;
    stride *= std::max<Index>(view.tensor.shape[axis], 1);
  }
  return view;
}

}  // namespace einfold::splitting
