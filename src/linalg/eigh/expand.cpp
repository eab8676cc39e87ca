// Multiplies by the nodes of a MergeTree: the root's vectors to expand them, or any columns.
#include <algorithm>
#include <ranges>

#include "base/secular.h"
#include "linalg/eigh/tridiagonal.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg::two_stage {
namespace {

void write_vectors(Worker& worker, const Matrix& out, const Matrix& table, Index first_row,
                   const Matrix& numbers) {
  worker.run({.routine = Dense::secular_vectors, .integers = {first_row}},
             {written(out), read(table), read(numbers)});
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
    const Matrix tile = room.block(0, 0, kept - row, kept);
    const Matrix part = spare.row_range(row, tile.rows());
    write_vectors(worker, tile, table.row_range(0, kept), row, {});
    way == Way::there ? gemm(worker, 1, tile.t(), part, row == 0 ? 0 : 1, x.row_range(0, kept))
                      : gemm(worker, 1, tile, x.row_range(0, kept), 0, part);
  }
  if (way == Way::there) return;
  worker.copy(x.row_range(kept), spare.row_range(kept));
  worker.run({.routine = Dense::undeflate, .integers = {node.rotations}},
             {written(x), read(table), read(spare)});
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
    return bring(*worker_, tables_.row_range(node.table).reshaped(node.size, SecularTable::columns),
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
class Expansion {
 public:
  Expansion(const Plan& plan, const MergeTree& tree, const Slab& slab)
      : tree_(&tree), slab_(slab), reader_(*slab.worker, tree) {
    Worker& worker = *slab.worker;
    const DType real = tree.leaves.dtype;
    // Each column costs a column in x_ and in product_, a row of tile_, and a float64 index.
    const Index rows = round_up(plan.order, plan.padding);
    const Index half = ceil_div(plan.order, 2);
    const Index most = std::min(merge_columns, std::max(plan.order / 8, merge_columns / 4));
    const Index fitting = reader_.room(plan) / (((2 * rows) + half + 2) * size_of(real));
    const Index width = std::max(std::min(fitting, most), ceil_div(plan.least_slab(), 2));
    width_ = ceil_div(slab.matrix.columns(), ceil_div(slab.matrix.columns(), width));
    for (Matrix* buffer : {&x_, &product_}) {
      *buffer = worker.allocate(real, rows, width_).row_range(0, plan.order);
    }
    tile_ = worker.allocate(real, std::min(width, merge_columns / 2), half);
  }

  Index width() const { return width_; }

  // Applies `node` to width() columns of the slab, starting at `first`.
  void apply(const Node& node, Index first) const {
    Worker& worker = *slab_.worker;
    const Scope scope(worker);
    const Matrix target = slab_.matrix.block(node.first, first, node.size, width_);
    if (target.empty()) return;
    const Matrix x = x_.block(node.first, 0, node.size, target.columns());
    const Matrix product = product_.block(node.first, 0, node.size, target.columns());
    const bool is_root = &node == &tree_->nodes.back();
    if (node.is_leaf()) {
      const Matrix vectors = reader_.leaf(node);
      if (is_root)
        return worker.copy(vectors.column_range(slab_.first() + first, x.columns()), target);
      const Matrix result = target.is_complex() ? product : target;
      gemm(worker, 1, bring(worker, vectors, x.dtype), x, 0, result);
      return worker.copy(result, target);
    }
    const Matrix table = reader_.table(node);
    if (!is_root) return apply_merge(worker, node, table, tile_, x, product, Way::back);
    const Matrix numbers = worker.allocate(DType::float64, x.columns());
    worker.send(&tree_->numbers[slab_.first() + first], DType::float64, numbers);
    write_vectors(worker, product, table.row_range(0, node.kept), 0, numbers);
    worker.run({.routine = Dense::undeflate, .integers = {node.rotations}},
               {written(x), read(table), read(product)});
  }

 private:
  const MergeTree* tree_;
  Slab slab_;
  TreeReader reader_;
  Matrix x_, product_, tile_;
  Index width_ = 0;
};

}  // namespace

void expand(const Plan& plan, const MergeTree& tree, std::span<const Slab> slabs) {
  const Scope scope(plan.lead());
  std::vector<Expansion> expansions;
  Index rounds = 0;
  for (const Slab& slab : slabs) {
    const Index width = expansions.emplace_back(plan, tree, slab).width();
    rounds = std::max(rounds, ceil_div(slab.matrix.columns(), width));
  }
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
