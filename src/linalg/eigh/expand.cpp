// Computes eigenvectors from a MergeTree, by multiplying the root's vectors by each lower node's.
#include <algorithm>
#include <ranges>

#include "base/secular.h"
#include "linalg/eigh/tridiagonal.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg::two_stage {
namespace {

// One worker's real-valued buffers, which hold width() columns of its slab at a time.
class Expansion {
 public:
  Expansion(const Plan& plan, const MergeTree& tree, const Slab& slab)
      : tree_(&tree), slab_(slab), leaves_(tree.leaves), tables_(tree.tables) {
    Worker& worker = *slab.worker;
    const DType real = tree.leaves.dtype;
    if (leaves_.bytes() + tables_.bytes() <= worker.available() / 8) {
      leaves_ = bring(worker, leaves_, real);
      tables_ = bring(worker, tables_, DType::float64);
    }
    // Each column costs a column in x_ and in product_, a row of tile_, and a float64 index.
    const Index rows = round_up(plan.order, plan.padding);
    const Index half = ceil_div(plan.order, 2);
    const Index for_node = plan.order * SecularTable::columns * size_of(DType::float64);
    const Index room = worker.available() - (8 * Stack::alignment) -
                       std::max(for_node, plan.leaf * plan.leaf * size_of(real));
    const Index most = std::min(merge_columns, std::max(plan.order / 8, merge_columns / 4));
    const Index fitting = room / (((2 * rows) + half + 2) * size_of(real));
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
      const Matrix vectors = leaves_.block(node.first, 0, node.size, node.size);
      if (is_root)
        return worker.copy(vectors.column_range(slab_.first() + first, x.columns()), target);
      const Matrix result = target.is_complex() ? product : target;
      gemm(worker, 1, bring(worker, vectors, x.dtype), x, 0, result);
      return worker.copy(result, target);
    }
    const Matrix home = tables_.row_range(node.table).reshaped(node.size, SecularTable::columns);
    const Matrix table = bring(worker, home, DType::float64);
    if (is_root) {
      const Matrix numbers = worker.allocate(DType::float64, x.columns());
      worker.send(&tree_->numbers[slab_.first() + first], DType::float64, numbers);
      write_vectors(product, table.row_range(0, node.kept), 0, numbers);
    } else {
      multiply(table.row_range(0, node.kept), x, product);
    }
    worker.run({.routine = Dense::undeflate, .integers = {node.rotations}},
               {written(x), read(table), read(product)});
  }

 private:
  void write_vectors(const Matrix& out, const Matrix& table, Index first_row,
                     const Matrix& numbers) const {
    slab_.worker->run({.routine = Dense::secular_vectors, .integers = {first_row}},
                      {written(out), read(table), read(numbers)});
  }

  // product = (the merge's eigenvectors) x. The eigenvectors are built a tile of rows at a time.
  void multiply(const Matrix& table, const Matrix& x, const Matrix& product) const {
    const Index kept = table.rows();
    for (Index row = 0; row < kept; row += tile_.rows()) {
      const Matrix tile = tile_.block(0, 0, kept - row, kept);
      write_vectors(tile, table, row, {});
      gemm(*slab_.worker, 1, tile, x.row_range(0, kept), 0, product.row_range(row, tile.rows()));
    }
    slab_.worker->copy(x.row_range(kept), product.row_range(kept));
  }

  const MergeTree* tree_;
  Slab slab_;
  Matrix leaves_, tables_;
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

}  // namespace einfold::linalg::two_stage
