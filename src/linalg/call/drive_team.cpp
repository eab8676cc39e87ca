#include "linalg/call/drive_team.h"

#include <cmath>

#include "linalg/call/batch_on_ranks.h"
#include "linalg/call/drive.h"
#include "linalg/call/refusal.h"
#include "linalg/ranks/drivers.h"

namespace einfold::linalg {
namespace {

using spmd::Sharded;

HeldTensor held_tensor(const Shape& batch, const Role& role, const Storage& storage) {
  const Tensor& tensor = role.tensor;
  const Shape& whole = tensor.is_block() ? tensor.whole_shape : tensor.shape;
  TensorView view = TensorView::of(tensor, storage);
  Box& box = view.box;
  Shape& strides = view.strides;
  const Index missing = std::ssize(batch) + role.core_ndim - std::ssize(whole);
  box.origin.insert(box.origin.begin(), missing, 0);
  box.extents.insert(box.extents.begin(), missing, 1);
  strides.insert(strides.begin(), missing, 0);
  for (Index axis = 0; axis < std::ssize(batch); ++axis) {
    if (axis >= missing && whole[axis - missing] != 1) continue;
    box.extents[axis] *= batch[axis];
    strides[axis] = 0;
  }
  return {view, Shape(whole.end() - role.core_ndim, whole.end()), tensor.is_block(),
          tensor.conjugated, is_named_file(tensor)};
}

// Treats a vector as a column. Each rank writes only its default_block() of a shared result file.
Sharded member_of(const spmd::Team& team, const HeldTensor& tensor, const Shape& index,
                  bool is_result) {
  Shape shape = tensor.core;
  shape.resize(2, 1);
  TensorView part = tensor.part;
  part.box.origin.resize(index.size() + 2, 0);
  part.box.extents.resize(index.size() + 2, 1);
  part.strides.resize(index.size() + 2, 0);
  Box box = is_result && tensor.is_shared_file ? default_block(shape, team.rank(), team.size())
                                               : Box::whole(shape);
  box.origin.insert(box.origin.begin(), index.begin(), index.end());
  box.extents.insert(box.extents.begin(), index.size(), 1);
  part = part.window(part.box.intersect(box));

  Sharded member{part.dtype, shape[0], shape[1], {}, !tensor.is_block};
  if (!part.box.empty()) {
    Matrix matrix{part.storage,
                  0,
                  part.dtype,
                  part.box.extents.end()[-2],
                  part.box.extents.back(),
                  part.strides.end()[-2],
                  part.strides.back()};
    matrix.owner = 1;
    member.add_patch(part.box.origin.end()[-2], part.box.origin.back(), matrix);
  }
  return tensor.conjugated ? member.conj() : member;
}

void factor_together(spmd::Team& team, const Task& task, std::span<const Sharded> operands,
                     std::span<const Sharded> results) {
  const Problem& problem = task.problem;
  const Sharded& a = operands.front();
  const Sharded none{task.dtype};
  const auto write = [&](std::span<const double> values, size_t result) {
    write_column(team.session(), values, results[result]);
  };
  const auto eigh = [&](const Sharded& v) {
    const Index first = problem.subset ? problem.subset->first : 0;
    const auto load = [&](const Sharded& lower) { team.move(problem.upper ? a.h() : a, lower); };
    write(std::span<const double>(spmd::eigh(team, task.n, task.dtype, load, first, v))
              .subspan(first),
          0);
  };
  switch (problem.operation) {
    case Operation::eigh: return eigh(results[1]);
    case Operation::eigvalsh: return eigh(none);
    case Operation::svd: return write(spmd::svd(team, a, task.dtype, results[0], results[2]), 1);
    case Operation::svdvals: return write(spmd::svd(team, a, task.dtype, none, none), 0);
    case Operation::qr: return spmd::qr(team, a, results[0], results[1]);
    case Operation::qr_r: return spmd::qr(team, a, none, results[0]);
    case Operation::cholesky:
      return problem.upper ? spmd::cholesky(team, a.t(), results[0].t())
                           : spmd::cholesky(team, a, results[0]);
    case Operation::solve:
      if (results[0].empty()) return;
      return spmd::solve(team, a, operands[1], results[0]);
    case Operation::inv: return spmd::solve(team, a, none, results[0]);
    case Operation::lstsq: {
      const spmd::Fit fit = spmd::lstsq(team, a, operands[1], tolerance_of(task), results[0]);
      write(fit.residuals, 1);
      write(std::array{static_cast<double>(fit.rank)}, 2);
      return write(fit.singular_values, 3);
    }
    case Operation::pinv: return spmd::pinv(team, a, tolerance_of(task), results[0]);
  }
}

// The drivers convert operands as they move them, so only the results need wider copies.
void factor_together_in_double(spmd::Team& team, Task task, std::span<const Sharded> operands,
                               std::span<const Sharded> results) {
  const Scope scope(team.session());
  task.dtype = double_type_of(task.dtype);
  std::vector<Sharded> wide;
  for (const Sharded& each : results.first(results.size() - (task.problem.with_status ? 1 : 0))) {
    wide.push_back(team.deal_columns(double_type_of(each.dtype), each.rows, each.columns).whole);
  }
  factor_together(team, task, operands, wide);
  for (size_t i = 0; i < wide.size(); ++i) team.move(wide[i], results[i]);
}

void drive_member(spmd::Team& team, const Task& task, std::span<const HeldTensor> tensors,
                  Index position) {
  Session& session = team.session();
  const Shape index = member_index(task.batch, position);
  std::vector<Sharded> operands;
  std::vector<Sharded> results;
  for (const HeldTensor& tensor : tensors) {
    const bool is_result = operands.size() == task.operands.size();
    (is_result ? results : operands).push_back(member_of(team, tensor, index, is_result));
  }
  Index code = 0;
  try {
    if (task.is_tiny_single() && !task.finds_rank()) {
      factor_together_in_double(team, task, operands, results);
    } else {
      factor_together(team, task, operands, results);
    }
  } catch (const spmd::Failure& failure) {
    if (!task.problem.with_status) fail_member(task, position, failure.code, failure.operand);
    code = failure.code;
  }
  if (!task.problem.with_status) return;
  for (size_t i = 0; i + 1 < results.size() && (code != 0 || session.dry()); ++i) {
    if (results[i].dtype == DType::int32) {
      write_column(session, std::array{0.0}, results[i]);
    } else {
      fill_patches(session, results[i], std::nan(""));
    }
  }
  write_column(session, std::array{static_cast<double>(code)}, results.back());
}

}  // namespace

void drive_team(spmd::Team& team, const SharedTask& task, std::span<const Storage> storages) {
  if (team.size() == 1) return drive(team.session(), task.own, storages);
  const Task& whole = task.whole;
  std::vector<HeldTensor> tensors;
  for (const auto* roles : {&task.own.operands, &task.own.results}) {
    for (const Role& role : *roles) {
      tensors.push_back(
          held_tensor(whole.batch, role, storages.empty() ? Storage{} : storages[tensors.size()]));
    }
  }
  if (whole.members() >= team.size() || whole.m == 0 || whole.n == 0) {
    return deal_members(team, whole, tensors);
  }
  for (Index position = 0; position < whole.members(); ++position) {
    drive_member(team, whole, tensors, position);
  }
}

}  // namespace einfold::linalg
