// Multiplies by the nodes of a MergeTree: the root's vectors to expand them, or any columns.
#include <algorithm>
#include <ranges>

#include "base/secular.h"
#include "linalg/eigh/large_product.h"
#include "linalg/eigh/tridiagonal.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg::two_stage {
namespace {

// A block of the vectors of the first `kept` rows of a table, in a corner of `room`.
Matrix make_tile(Worker& worker, const Matrix& room, const Matrix& table, Index kept, Span rows,
                 Span columns) {
  const Matrix tile = room.block(0, 0, rows.size(), columns.size());
  worker.run({.routine = Dense::secular_vectors, .integers = {rows.begin, columns.begin}},
             {written(tile), read(table.row_range(0, kept)), read({})});
  return tile;
}

// Sets `out` to the rows of `in`, moved and rotated back to where they were before deflation.
void undeflate(Worker& worker, const Node& node, const Matrix& table, const Matrix& in,
               const Matrix& out) {
  worker.run({.routine = Dense::undeflate, .integers = {node.rotations}},
             {written(out), read(table), read(in)});
}

// Multiplies x by a merge's eigenvectors, or on the way there by their transpose. They are built in
// `room`, a tile of rows at a time. `spare` has the shape of x.
void apply_merge(Worker& worker, const Node& node, const Matrix& table, const Matrix& room,
                 const Matrix& x, const Matrix& spare, Way way) {
  const Index kept = node.kept;
  if (way == Way::there) {
    worker.run({.routine = Dense::undeflate, .integers = {node.rotations, 1}},
               {written(spare), read(table), written(x)});
    worker.copy(spare.row_range(kept), x.row_range(kept));
  }
  for (Index row = 0; row < kept; row += room.rows()) {
    const Matrix tile = make_tile(worker, room, table, kept, {row, kept}, {0, kept});
    const Matrix part = spare.row_range(row, tile.rows());
    way == Way::there ? gemm(worker, 1, tile.t(), part, row == 0 ? 0 : 1, x.row_range(0, kept))
                      : large_product(worker, 1, tile, x.row_range(0, kept), false, part);
  }
  if (way == Way::there) return;
  worker.copy(x.row_range(kept), spare.row_range(kept));
  undeflate(worker, node, table, spare, x);
}

// The same on the way back, by the merge's FarField. `spare` has further rows for the points.
void apply_far_field(Worker& worker, const Node& node, std::span<const Span> near,
                     const Matrix& table, const Matrix& room, const Matrix& x,
                     const Matrix& spare) {
  const Index kept = node.kept;
  const auto rows_of = [&](Span clusters) {
    return Span{share_begin(kept, node.clusters, clusters.begin),
                share_begin(kept, node.clusters, clusters.end)};
  };
  const auto points_of = [](Span clusters) {
    return Span{clusters.begin * FarField::points, clusters.end * FarField::points};
  };
  const auto part = [](const Matrix& all, Span rows) {
    return all.row_range(rows.begin, rows.size());
  };
  const Span all_points = points_of({0, node.clusters});
  const Matrix at_points = part(spare.row_range(node.size), all_points);
  for (Index cluster = 0; cluster < node.clusters; ++cluster) {
    const Span roots = rows_of({cluster, cluster + 1});
    const Span points = points_of({cluster, cluster + 1});
    const Matrix tile = make_tile(worker, room.reshaped(points.size(), roots.size()),
                                  table.column_range(FarField::to_points), kept, points, roots);
    gemm(worker, 1, tile, part(x, roots), 0, part(at_points, points));
  }
  for (Index cluster = 0; cluster < node.clusters; ++cluster) {
    const Span poles = rows_of({cluster, cluster + 1});
    const Span roots = rows_of(near[cluster]);
    const Span unused = points_of(near[cluster]);
    for (Index row = poles.begin; row < poles.end; row += room.rows()) {
      const Matrix far = make_tile(worker, room, table.column_range(FarField::to_poles), kept,
                                   {row, poles.end}, all_points);
      const Matrix result = spare.row_range(row, far.rows());
      fill(worker, far.column_range(unused.begin, unused.size()), 0);
      gemm(worker, 1, far, at_points, 0, result);
      const Matrix close = make_tile(worker, room, table, kept, {row, poles.end}, roots);
      gemm(worker, 1, close, part(x, roots), 1, result);
    }
  }
  worker.copy(x.row_range(kept), part(spare, {kept, node.size}));
  undeflate(worker, node, table, spare.row_range(0, node.size), x);
}

// A tree's leaves and tables for one worker, which keeps them if they are small.
class TreeReader {
 public:
  TreeReader(Worker& worker, const MergeTree& tree)
      : worker_(&worker), leaves_(tree.leaves), tables_(tree.tables) {
    if (leaves_.bytes() + tables_.bytes() > worker.available() / 8) return;
    leaves_ = bring(worker, leaves_, leaves_.dtype);
    tables_ = bring(worker, tables_, DType::float64);
  }

  Matrix leaf(const Node& node) const { return leaves_.block(node.first, 0, node.size, node.size); }
  Matrix table(const Node& node) const {
    return bring(*worker_, tables_.row_range(node.table).reshaped(node.size, node.table_columns()),
                 DType::float64);
  }

  // What the worker has beside one node's numbers.
  Index room(const Plan& plan) const {
    const Index for_table = plan.order * SecularTable::columns * size_of(DType::float64);
    return worker_->available() - (8 * Stack::alignment) -
           std::max(for_table, plan.leaf * plan.leaf * size_of(leaves_.dtype));
  }

 private:
  Worker* worker_;
  Matrix leaves_, tables_;
};

// One worker's real-valued buffers, which hold width() columns of its slab at a time.
//
// The small nodes take most of the launches. If there is room and they would be applied often, each
// subtree of them is multiplied out once, and then serves as a leaf.
class Expansion {
 public:
  Expansion(const Plan& plan, const MergeTree& tree, const Slab& slab, Index end)
      : tree_(&tree),
        slab_{slab.worker, slab.matrix.column_range(0, end - slab.first())},
        reader_(*slab.worker, tree) {
    Worker& worker = *slab.worker;
    const DType real = tree.leaves.dtype;
    // Each column costs a column in x_ and in product_, a row of tile_, and a float64 index.
    const Index rows = round_up(plan.order, plan.padding);
    const Index half = ceil_div(plan.order, 2);
    const Index most = std::clamp(ceil_div(plan.order, 8), merge_columns / 4, merge_columns);
    const Index fitting = reader_.room(plan) / (((2 * rows) + half + 2) * size_of(real));
    const Index width = std::max(std::min(fitting, most), ceil_div(plan.least_slab(), 2));
    width_ = ceil_div(slab.matrix.columns(), ceil_div(slab.matrix.columns(), width));
    for (Matrix* buffer : {&x_, &product_}) {
      *buffer = worker.allocate(real, rows, width_).row_range(0, plan.order);
    }
    tile_ = worker.allocate(real, std::min(width, merge_columns / 2), half);

    Index size = half;
    while (size > std::min(width_, merge_columns / 2)) size = ceil_div(size, 2);
    if (size > plan.leaf && slab_.matrix.columns() >= 3 * size &&
        reader_.room(plan) >= ((rows * size) + (2 * width_)) * size_of(real)) {
      subtrees_ = worker.allocate(real, rows, size);
      multiply_out_subtrees();
    }
  }

  Index width() const { return width_; }
  Index rounds() const { return ceil_div(slab_.matrix.columns(), width_); }

  // Applies `node` to width() columns of the slab, starting at `first`.
  void apply(const Node& node, Index first) const {
    if (is_inside_subtree(node)) return;
    Worker& worker = *slab_.worker;
    const Scope scope(worker);
    const Matrix target = slab_.matrix.block(node.first, first, node.size, width_);
    if (target.empty()) return;
    if (node.size <= subtrees_.columns())
      return finish(node, subtrees_.block(node.first, 0, node.size, node.size), target);
    if (&node != &tree_->nodes.back()) return pass(node, target);
    const Index number = slab_.first() + first;
    if (node.is_leaf())
      return worker.copy(reader_.leaf(node).column_range(number, target.columns()), target);
    const Matrix table = reader_.table(node);
    const Matrix product = product_.column_range(0, target.columns());
    const Matrix numbers = worker.allocate(DType::float64, target.columns());
    worker.send(&tree_->numbers[number], DType::float64, numbers);
    worker.run({Dense::secular_vectors},
               {written(product), read(table.row_range(0, node.kept)), read(numbers)});
    undeflate(worker, node, table, product, x_.column_range(0, target.columns()));
  }

 private:
  // The nodes of one level differ in size by at most 1.
  bool is_inside_subtree(const Node& node) const { return node.size < subtrees_.columns() - 1; }

  void multiply_out_subtrees() const {
    Worker& worker = *slab_.worker;
    fill(worker, x_.column_range(0, subtrees_.columns()), 0);
    for (const Node& node : std::views::reverse(tree_->nodes)) {
      if (node.size > subtrees_.columns()) continue;
      const Scope scope(worker);
      if (!is_inside_subtree(node)) fill(worker, x_.row_range(node.first, node.size).diagonal(), 1);
      pass(node, subtrees_.row_range(node.first, node.size));
    }
  }

  // Takes the node's rows of x_ through a merge, or through a leaf into `target`.
  void pass(const Node& node, const Matrix& target) const {
    Worker& worker = *slab_.worker;
    if (node.is_leaf()) return finish(node, reader_.leaf(node), target);
    const Matrix x = x_.block(node.first, 0, node.size, target.columns());
    const Matrix spare = product_.column_range(0, x.columns());
    const Matrix table = reader_.table(node);
    if (node.clusters > 0 && (worker.is_cpu() || x.bytes() >= FarField::least_gpu_bytes)) {
      return apply_far_field(worker, node, std::span(tree_->near).subspan(node.near), table, tile_,
                             x, spare);
    }
    apply_merge(worker, node, table, tile_, x, spare.row_range(0, node.size), Way::back);
  }

  void finish(const Node& node, const Matrix& vectors, const Matrix& target) const {
    Worker& worker = *slab_.worker;
    const Matrix x = x_.block(node.first, 0, node.size, target.columns());
    const Matrix result =
        target.is_complex() ? product_.block(0, 0, x.rows(), x.columns()) : target;
    large_product(worker, 1, bring(worker, vectors, x.dtype), x, false, result);
    worker.copy(result, target);
  }

  const MergeTree* tree_;
  Slab slab_;
  TreeReader reader_;
  Matrix x_, product_, tile_;
  Matrix subtrees_;  // the vectors of each, in its rows; or empty
  Index width_ = 0;
};

}  // namespace

void expand(const Plan& plan, const MergeTree& tree, std::span<const Slab> slabs, Index end) {
  const Scope scope(plan.lead());
  std::vector<Expansion> expansions;
  Index rounds = 0;
  for (const Slab& slab : slabs)
    rounds = std::max(rounds, expansions.emplace_back(plan, tree, slab, end).rounds());
  plan.lead().session().repeat(
      rounds,
      [&](Index round) {
        for (const Node& node : std::views::reverse(tree.nodes)) {
          for (const Expansion& each : expansions) each.apply(node, round * each.width());
        }
      },
      true);
}

void apply_tree(const Plan& plan, const MergeTree& tree, std::span<const Slab> slabs, Way way) {
  // Taller tiles gain nothing, since making them takes the time.
  constexpr Index most_height = 512;
  for (const auto& [worker, whole] : slabs) {
    const Scope scope(*worker);
    const Matrix spare = worker->allocate(whole.dtype, plan.order, whole.columns());
    const TreeReader reader(*worker, tree);
    const Index fitting = reader.room(plan) / plan.order / size_of(whole.dtype);
    const Index most = std::min(most_height, ceil_div(plan.order, 16));
    const Matrix room =
        worker->allocate(whole.dtype, std::max(std::min(fitting, most), plan.band), plan.order);
    for (size_t step = 0; step < tree.nodes.size(); ++step) {
      const Scope for_node(*worker);
      const Node& node = tree.nodes[way == Way::there ? step : tree.nodes.size() - 1 - step];
      const Matrix x = whole.row_range(node.first, node.size);
      const Matrix other = spare.row_range(node.first, node.size);
      if (!node.is_leaf()) {
        apply_merge(*worker, node, reader.table(node), room, x, other, way);
        continue;
      }
      const Matrix vectors = bring(*worker, reader.leaf(node), x.dtype);
      gemm(*worker, 1, way == Way::there ? vectors.t() : vectors, x, 0, other);
      worker->copy(other, x);
    }
  }
}

}  // namespace einfold::linalg::two_stage
