// Fits a job's sparse operands to a tree: the order of their entries, and where their chains end.
#pragma once

#include "contract/schedule/piece.h"
#include "machine/machine.h"
#include "path/structure.h"

namespace einfold {

CostModel cost_model(const Rates& rates, DType work_type);
Structure structure_of(const Job& job, const Rates& rates);

// As quick_tree(), but counting the entries and fibres of sparse operands. It is the same for
// every machine.
Tree first_tree(const Job& job);

// The multiplications of a dense job that would take as long.
double equivalent_multiplications(const Job& job, const Tree& tree);

// The expression with extents so much smaller that no sparse operand is larger than its entries.
Expression shrunk_to_entries(const Job& job);

// Gives the sparse operands strides by which the labels that the tree sums first are innermost.
// Other labels keep their order, so that a sorted list often stays as it is.
void order_entries(Job& job, const Tree& tree);

// Those strides, for each axis of the caller's tensor.
std::vector<Index> sorting_strides(const Job& job, const Sparsity& sparsity);

// Orders the entries, and ends each chain where these rates say.
void choose_chains(Job& job, const Tree& tree, const Rates& rates);

// Marks the semi-sparse values. `values` has children before their parents, and so has the result.
Piece with_chains(Piece values, const Job& job);

}  // namespace einfold
