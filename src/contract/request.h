// Checks a caller's tensors and options, and turns them into the Job that the planner sees.
#pragma once

#include "contract/schedule/job.h"
#include "einfold/einfold.hpp"
#include "machine/settings.h"
#include "path/tree.h"
#include "runtime/plan_cache.h"

namespace einfold {

struct Schedule;

// A named file overlaps the output only with `files_in_place`, and if its header would not change.
// An output that maps an operand's file is found only with `is_run`, since that may read memory.
std::vector<Overlap> find_overlaps(const std::vector<Tensor>& operands, const Tensor& out,
                                   bool files_in_place, bool is_run);

// What a caller asks to be contracted.
struct Einsum {
  const Subscripts& subscripts;
  const std::vector<Tensor>& operands;
  const Tensor* out = nullptr;
  const Schedule* earlier = nullptr;  // a plan for the same shapes, whose tree is to be kept
  bool is_run = false;                // the tensors are about to be used, and not only planned for
};

// What can be said of the result's adjacent axes.
Symmetry symmetry_of_result(const Subscripts& subscripts, const std::vector<Tensor>& operands);

// For each operand, the first that is the same tensor but for conjugation. Empty if all differ.
std::vector<int> find_twins(const std::vector<Tensor>& operands);

// As in Job::symmetries.
std::vector<OperandSymmetry> symmetries_of(const std::vector<Tensor>& operands);

// The start of the key of a plan: all but the tensors.
PlanKey key_of(const Settings& settings, const Subscripts& subscripts);

// The result's layout and place, without data or a path. Throws if `out` cannot hold the result.
Tensor make_result(const std::vector<Tensor>& operands, const Tensor* out, const Shape& shape,
                   DType dtype);

// The tree that replaces the search, if any. An earlier plan also passes on `keeps_slices`.
std::optional<Tree> given_tree(const Einsum& einsum, Job& job);

struct Request {
  Job job;
  Tensor result;  // `data` and `path` are not set
};

Request make_request(const Subscripts& subscripts, const std::vector<Tensor>& operands,
                     const Tensor* out, const Settings& settings, Update update = Update::plain,
                     bool is_run = false);

inline Update update_of(const RunControl& control) {
  if (control.beta.real != 0 || control.beta.imag != 0) return Update::added;
  return control.scales() ? Update::scaled : Update::plain;
}

// As check_layout(), but the limits count a sparse operand's elements, and not their bytes.
void check_operand_layout(const Tensor& operand, int number);

// Throws unless the operands have data, and the shapes that were planned for.
void check_operands(std::span<const Tensor> given, std::span<const Tensor> planned);

// Throws unless alpha and beta are numbers of the type in which the job works.
void check_factors(const RunControl& control, DType work_type);

}  // namespace einfold
