#include "linalg/eigh/tridiagonal.h"

#include <algorithm>
#include <numeric>

#include "base/errors.h"
#include "base/parallel.h"
#include "device/cpu/eigh.h"
#include "linalg/eigh/deflation.h"

namespace einfold::linalg::two_stage {
namespace {

// Subtracting the middle off-diagonal entry from its two neighbours on the diagonal splits the
// matrix into two halves and a rank-one term.
void divide(Index first, Index size, Index leaf, Tridiagonal& matrix, std::vector<Node>& nodes,
            Index& table_elements) {
  if (size <= leaf) return nodes.push_back({first, size});
  const Index middle = first + (size / 2);
  if (!matrix.diagonal.empty()) {
    matrix.diagonal[middle - 1] -= std::abs(matrix.beside[middle - 1]);
    matrix.diagonal[middle] -= std::abs(matrix.beside[middle - 1]);
  }
  divide(first, size / 2, leaf, matrix, nodes, table_elements);
  divide(middle, size - (size / 2), leaf, matrix, nodes, table_elements);
  nodes.push_back({first, size, table_elements});
  table_elements += size * SecularTable::columns;
}

void solve_leaves(const Plan& plan, Tridiagonal& matrix, const MergeTree& tree,
                  std::span<Eigenpair> pairs) {
  Session& session = plan.lead().session();
  Worker& host = session.host();
  const Scope scope(session);
  std::vector<Node> leaves;
  std::ranges::copy_if(tree.nodes, std::back_inserter(leaves), &Node::is_leaf);
  const Index area = plan.leaf * plan.leaf;
  const Index each = area + cpu::leaf_workspace(plan.leaf);
  const Index at_once = std::clamp<Index>(host.available() / 2 / (each * size_of(DType::float64)),
                                          1, session.machine().threads);
  const Matrix room = host.allocate(DType::float64, each, at_once);
  for (Index begin = 0; begin < std::ssize(leaves); begin += at_once) {
    const Index count = std::min(at_once, std::ssize(leaves) - begin);
    session.wait(room);
    parallel_for(session.dry() ? 0 : count, session.machine().threads, [&](Index team, int) {
      const auto& [first, size, table, kept, rotations] = leaves[begin + team];
      auto* vectors = room.column_range(team).data<double>();
      double* values = &matrix.diagonal[first];
      if (!cpu::solve_leaf(size, values, &matrix.beside[first], vectors, vectors + area)) {
        fail_internal("LAPACK did not converge on a tridiagonal matrix of order ", size);
      }
      for (Index j = 0; j < size; ++j) {
        pairs[first + j] = {values[j], vectors[j * size], vectors[(j * size) + size - 1]};
      }
    });
    for (Index team = 0; team < count && !tree.leaves.empty(); ++team) {
      const Node& leaf = leaves[begin + team];
      host.copy(room.column_range(team).reshaped(leaf.size, leaf.size),
                tree.leaves.block(leaf.first, 0, leaf.size, leaf.size));
    }
  }
}

void merge(Worker& worker, Node& node, double coupling, double tolerance,
           std::span<Eigenpair> pairs, const Matrix& tables) {
  // A dry run takes the worst case, in which nothing deflates, and needs no numbers for that.
  const bool is_dry = worker.session().dry();
  const Deflation deflation =
      is_dry ? Deflation{} : deflate(pairs, node.size / 2, coupling, tolerance);
  node.kept = is_dry ? node.size : std::ssize(deflation.z);
  node.rotations = std::ssize(deflation.rotations);
  std::vector<double> numbers(is_dry ? 0 : node.size * SecularTable::columns);
  const auto table = [&] { return SecularTable{numbers.data(), node.size, node.size}; };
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
      pairs[j] = {solved[SecularTable::origin][j] + solved[SecularTable::offset][j],
                  solved[SecularTable::top][j], solved[SecularTable::bottom][j]};
    }
  }
  if (tables.empty()) return;
  if (!is_dry) write_moves(deflation, table());
  worker.session().host().send(numbers.data(), DType::float64,
                               tables.row_range(node.table, node.size * SecularTable::columns));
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
  const double tolerance = 2 * epsilon_of(plan.dtype);
  const std::vector<double> couplings = matrix.beside;

  MergeTree tree;
  Index table_elements = 0;
  divide(0, plan.order, plan.leaf, matrix, tree.nodes, table_elements);
  if (for_vectors) {
    Session& session = plan.lead().session();
    tree.leaves = session.allocate_home(real_type_of(plan.dtype), plan.order, plan.leaf);
    tree.tables = session.allocate_home(DType::float64, table_elements, 1);
  }
  std::vector<Eigenpair> pairs(is_dry ? 0 : plan.order);
  solve_leaves(plan, matrix, tree, pairs);
  for (Node& node : tree.nodes) {
    if (node.is_leaf()) continue;
    if (is_dry) {
      merge(plan.lead(), node, 0, tolerance, {}, tree.tables);
      continue;
    }
    merge(plan.lead(), node, couplings[node.first + (node.size / 2) - 1], tolerance,
          std::span(pairs).subspan(node.first, node.size), tree.tables);
  }

  if (is_dry) {
    tree.values.resize(plan.order);
    tree.numbers.resize(plan.order);
    return tree;
  }
  std::vector<Index> ascending(plan.order);
  std::iota(ascending.begin(), ascending.end(), 0);
  std::ranges::stable_sort(ascending, {}, [&](Index i) { return pairs[i].value; });
  for (const Index i : ascending) {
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
  team.broadcast(tree.leaves, 0);
  team.broadcast(tree.tables, 0);
  return tree;
}

}  // namespace einfold::linalg::two_stage
