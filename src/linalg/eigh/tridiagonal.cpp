#include "linalg/eigh/tridiagonal.h"

#include <algorithm>
#include <numeric>

#include "base/errors.h"
#include "base/parallel.h"
#include "device/cpu/eigh.h"
#include "linalg/eigh/deflation.h"

namespace einfold::linalg::two_stage {
namespace {

// The root's vectors are written out, and never multiplied.
void divide(const Plan& plan, Index first, Index size, MergeTree& tree, Index& table_elements) {
  if (size <= plan.leaf) return tree.nodes.push_back({first, size});
  divide(plan, first, size / 2, tree, table_elements);
  divide(plan, first + (size / 2), size - (size / 2), tree, table_elements);
  Node node{first, size, table_elements};
  if (const Index cluster = FarField::cluster_for(size); cluster > 0 && size < plan.order) {
    node.near = std::ssize(tree.near);
    tree.near.resize(node.near + ceil_div(size, cluster));
  }
  tree.nodes.push_back(node);
  table_elements += size * node.table_columns();
}

// The last row of a merge's upper half.
Index seam_of(const Node& node) { return node.first + (node.size / 2) - 1; }

// Subtracting each seam's off-diagonal entry from its two neighbours on the diagonal splits a
// tridiagonal matrix into the leaves and terms of rank one.
void tear(Tridiagonal& matrix, std::span<const Node> nodes) {
  for (const Node& node : nodes) {
    if (node.is_leaf()) continue;
    const Index seam = seam_of(node);
    for (const Index i : {seam, seam + 1}) matrix.diagonal[i] -= std::abs(matrix.beside[seam]);
  }
}

void solve_leaves(const Plan& plan, Tridiagonal matrix, const MergeTree& tree,
                  std::span<Eigenpair> pairs) {
  Session& session = plan.lead().session();
  Worker& host = session.host();
  const Scope scope(session);
  std::vector<Node> leaves;
  std::ranges::copy_if(tree.nodes, std::back_inserter(leaves), &Node::is_leaf);
  const Index area = plan.leaf * plan.leaf;
  const Index each = (plan.sides * area) + cpu::leaf_workspace(plan.leaf, plan.sides);
  if (plan.sides == 1 && !session.dry()) tear(matrix, tree.nodes);
  const Index at_once = std::clamp<Index>(host.available() / 2 / (each * size_of(DType::float64)),
                                          1, session.machine().threads);
  const Matrix room = host.allocate(DType::float64, each, at_once);
  for (Index begin = 0; begin < std::ssize(leaves); begin += at_once) {
    const Index count = std::min(at_once, std::ssize(leaves) - begin);
    session.wait(room);
    parallel_for(session.dry() ? 0 : count, session.machine().threads, [&](Index team, int) {
      const Index first = leaves[begin + team].first;
      const Index size = leaves[begin + team].size;
      auto* vectors = room.column_range(team).data<double>();
      double* values = &matrix.diagonal[first];
      double* beside = &matrix.beside[first];
      double* workspace = vectors + (plan.sides * area);
      const bool has_converged =
          plan.sides == 1 ? cpu::solve_leaf(size, values, beside, vectors, workspace)
                          : cpu::solve_bidiagonal_leaf(size, first + size < plan.order, values,
                                                       beside, vectors, vectors + area, workspace);
      if (!has_converged) fail_internal("LAPACK did not converge on a leaf of order ", size);
      for (Index j = 0; j < size; ++j) {
        pairs[first + j] = {values[j], vectors[j * size], vectors[(j * size) + size - 1]};
      }
    });
    for (Index team = 0; team < count && !tree.leaves.empty(); ++team) {
      const Node& leaf = leaves[begin + team];
      for (int side = 0; side < plan.sides; ++side) {
        host.copy(room.from(side * area, team).reshaped(leaf.size, leaf.size),
                  tree.leaves.block(leaf.first, side * plan.leaf, leaf.size, leaf.size));
      }
    }
  }
}

Deflation deflate_node(const Plan& plan, const Tridiagonal& matrix, const Node& node,
                       std::span<Eigenpair> pairs) {
  const double tolerance = 2 * epsilon_of(plan.dtype);
  const double beside = matrix.beside[seam_of(node)];
  if (plan.sides == 1) return deflate(pairs, node.size / 2, beside, tolerance);
  return deflate_singular(pairs, node.size / 2, matrix.diagonal[seam_of(node)], beside, tolerance);
}

void merge(const Plan& plan, const Tridiagonal& matrix, Node& node, std::span<Eigenpair> pairs,
           MergeTree& tree) {
  const Matrix& tables = tree.tables;
  Worker& worker = plan.lead();
  // A dry run takes the worst case, in which nothing deflates, and needs no numbers for that.
  const bool is_dry = worker.session().dry();
  if (!is_dry) pairs = pairs.subspan(node.first, node.size);
  const Deflation deflation = is_dry ? Deflation{} : deflate_node(plan, matrix, node, pairs);
  node.kept = is_dry ? node.size : std::ssize(deflation.z);
  node.rotations = std::ssize(deflation.rotations);
  std::vector<double> numbers(is_dry ? 0 : node.size * node.table_columns());
  const auto table = [&] { return SecularTable{numbers.data(), node.kept, node.size}; };
  if (node.kept > 0) {
    const Scope scope(worker);
    const Matrix there = worker.allocate(DType::float64, node.size, SecularTable::columns);
    if (!is_dry) write_equation(deflation, pairs, table());
    worker.send(numbers.data(), DType::float64, there);
    worker.run({Dense::secular, {deflation.rho, 0}}, {written(there.row_range(0, node.kept))},
               50 * static_cast<double>(node.kept * node.kept));
    worker.fetch(there, host_matrix(numbers.data(), DType::float64, there.rows(), there.columns()));
    const SecularTable solved = table();
    for (Index j = 0; j < node.kept && !is_dry; ++j) {
      const double root = solved[SecularTable::origin][j] + solved[SecularTable::offset][j];
      pairs[j] = {deflation.is_squared ? std::sqrt(root) : root, solved[SecularTable::top][j],
                  solved[SecularTable::bottom][j]};
    }
    if (deflation.is_singular) pairs[0].value = 0;
  }
  if (tables.empty()) return;
  if (!is_dry && node.near >= 0) {
    node.clusters = find_near_clusters(table(), FarField::cluster_for(node.size),
                                       std::span(tree.near).subspan(node.near));
  }
  for (int side = 0; side < plan.sides; ++side) {
    if (!is_dry && side == 1) turn_to_right_side(table());
    if (!is_dry) write_moves(deflation, table(), side);
    if (node.clusters > 0) write_far_field(table(), node.clusters);
    worker.session().host().send(
        numbers.data(), DType::float64,
        tables.block(node.table, side, node.size * node.table_columns(), 1));
  }
}

}  // namespace

MergeTree divide_and_conquer(const Plan& plan, Tridiagonal matrix, bool for_vectors) {
  const bool is_dry = plan.lead().session().dry();  // and then `matrix` is empty
  double largest = 0;
  for (size_t i = 0; i < matrix.diagonal.size(); ++i) {
    largest = std::max(largest, std::abs(matrix.diagonal[i]) + std::abs(matrix.beside[i]));
  }
  // Scaling by a power of two brings the largest entry near 1, where squares cannot overflow.
  const int exponent = largest == 0 ? 0 : std::ilogb(largest);
  for (auto* entries : {&matrix.diagonal, &matrix.beside}) {
    for (double& entry : *entries) entry = std::ldexp(entry, -exponent);
  }

  MergeTree tree;
  Index table_elements = 0;
  divide(plan, 0, plan.order, tree, table_elements);
  if (for_vectors) {
    tree.leaves = plan.allocate_home(real_type_of(plan.dtype), plan.order, plan.sides * plan.leaf);
    tree.tables = plan.allocate_home(DType::float64, table_elements, plan.sides);
  }
  std::vector<Eigenpair> pairs(is_dry ? 0 : plan.order);
  solve_leaves(plan, matrix, tree, pairs);
  for (Node& node : tree.nodes) {
    if (!node.is_leaf()) merge(plan, matrix, node, pairs, tree);
  }

  if (is_dry) {
    tree.values.resize(plan.order);
    tree.numbers.resize(plan.order);
    return tree;
  }
  std::vector<Index> sorted(plan.order);
  std::iota(sorted.begin(), sorted.end(), 0);
  const double sign = plan.sides == 1 ? 1 : -1;
  std::ranges::stable_sort(sorted, {}, [&](Index i) { return sign * pairs[i].value; });
  for (const Index i : sorted) {
    tree.values.push_back(std::ldexp(pairs[i].value, exponent));
    tree.numbers.push_back(static_cast<double>(i));
  }
  return tree;
}

// The other ranks solve a zero matrix, only to get the tree's shape.
MergeTree agreed_tree(const Plan& plan, Tridiagonal matrix, bool for_vectors) {
  Team& team = plan.team;
  MergeTree tree = divide_and_conquer(plan, std::move(matrix), for_vectors);
  team.broadcast(tree.values, 0);
  if (!for_vectors) return tree;
  team.broadcast(tree.numbers, 0);
  team.broadcast(tree.nodes, 0);
  if (!tree.near.empty()) team.broadcast(tree.near, 0);
  team.broadcast(tree.leaves, 0);
  team.broadcast(tree.tables, 0);
  return tree;
}

}  // namespace einfold::linalg::two_stage
