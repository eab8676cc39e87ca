#include "contract/schedule/levels.h"

namespace einfold {
namespace {

SparseStrides sparse_strides(const Access& access, const Shape& strides, int labels) {
  SparseStrides found;
  for (int label = 0; label < labels; ++label) {
    if (!has(access.dimensions, label)) continue;
    found.labels.push_back(label);
    found.strides.push_back(strides[label]);
  }
  return found;
}

void add_coordinates(const SparseStrides& sparse, Addressing& addressing) {
  if (sparse.needs_offsets()) return addressing.add({.stride = 1});
  for (const Index stride : sparse.strides) addressing.add({.stride = stride});
}

Index elements_in(const Access& access, std::span<const Index> extents) {
  Index elements = 1;
  for (const int dimension : access.dimensions) elements *= extents[dimension];
  return elements;
}

}  // namespace

std::vector<LevelProduct> level_products(const Op& op, std::span<const Index> extents, int threads,
                                         bool allow_tf32) {
  const int labels = count_of(op.a.dimensions);
  const Access values;
  const Access* child = &values;
  Index children = op.chain.chunk_bytes / size_of(op.c.dtype);
  bool is_wide = std::ranges::max(extents.first(labels)) > INT32_MAX;
  std::vector<LevelProduct> products;
  for (const Level& level : op.chain.levels) {
    const bool is_last = &level == &op.chain.levels.back();
    const Access& result = is_last ? op.c : level.result;
    const Shape in_child = strides_in(*child, extents);
    const Shape in_factor = strides_in(level.factor, extents);
    const Shape in_result = strides_in(result, extents);
    Axes axes;
    for (int i = count_of(extents) - 1; i >= labels; --i) {
      if (has(child->dimensions, i) || has(level.factor.dimensions, i))
        axes.push_back({extents[i], in_child[i], in_factor[i], in_result[i]});
    }
    LevelProduct& made =
        products.emplace_back(LevelProduct{{.dtype = op.c.dtype,
                                            .parents = std::min(children, level.most_fibres),
                                            .children = children,
                                            .a_stride = elements_in(*child, extents),
                                            .in_c = {is_last ? 0 : elements_in(result, extents)},
                                            .axes = simplify(axes),
                                            .allow_tf32 = allow_tf32,
                                            .threads = threads,
                                            .workspace_bytes = op.workspace_bytes},
                                           sparse_strides(level.factor, in_factor, labels),
                                           sparse_strides(result, in_result, labels)});
    add_coordinates(made.in_factor, made.product.in_b);
    add_coordinates(made.in_result, made.product.in_c);
    is_wide = is_wide || made.in_factor.needs_offsets() || made.in_result.needs_offsets();
    child = &result;
    children = made.product.parents;
  }
  for (LevelProduct& made : products)
    made.product.index_type = is_wide ? DType::int64 : DType::int32;
  return products;
}

}  // namespace einfold
