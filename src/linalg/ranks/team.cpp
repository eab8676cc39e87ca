#include "linalg/ranks/team.h"

#include <algorithm>

namespace einfold::linalg::spmd {
namespace {

TensorView tensor_part_of(const Patch& patch) {
  const Matrix& matrix = patch.matrix;
  return {{{patch.row, patch.column}, {matrix.rows, matrix.columns}},
          storage_at(matrix),
          matrix.dtype,
          {matrix.row_stride, matrix.column_stride}};
}

// Waits for all pending work on this rank's patches, and returns views of them.
std::vector<TensorView> settled_parts(Session& session, const Sharded& matrix) {
  std::vector<TensorView> parts;
  for (const Patch& patch : matrix.patches) {
    session.wait(patch.matrix);
    parts.push_back(tensor_part_of(patch));
  }
  return parts;
}

}  // namespace

Storage storage_at(const Matrix& matrix) {
  Storage storage = matrix.storage;
  storage.memory = matrix.address();
  storage.file_offset += matrix.offset;
  return storage;
}

Distributed Team::deal_rows(DType dtype, Index rows, Index columns) const {
  const Index first = share_begin(rows, size_, rank_);
  Distributed dealt{
      {.dtype = dtype, .rows = rows, .columns = columns, .patch_rows = rows / size_},
      session_.allocate_home(dtype, share_begin(rows, size_, rank_ + 1) - first, columns)};
  dealt.whole.add_patch(first, 0, dealt.own);
  return dealt;
}

Distributed Team::deal_columns(DType dtype, Index rows, Index columns) const {
  const Index first = share_begin(columns, size_, rank_);
  Distributed dealt{
      {.dtype = dtype, .rows = rows, .columns = columns, .patch_columns = columns / size_},
      session_.allocate_home(dtype, rows, share_begin(columns, size_, rank_ + 1) - first)};
  dealt.whole.add_patch(0, first, dealt.own);
  return dealt;
}

void Team::plan_to_send(Index bytes, double times) {
  planned_bytes_ += static_cast<double>(bytes) * times * (size_ - 1);
}

void Team::move(const Sharded& from, const Sharded& to) {
  if (to.empty()) return;
  // Messages are cut across the longer side, so that they have long runs in either order.
  if (std::min({to.rows, from.patch_rows, to.patch_rows}) <
      std::min({to.columns, from.patch_columns, to.patch_columns})) {
    return move(from.t(), to.t());
  }
  move(settled_parts(session_, from), settled_parts(session_, to), 2, to.dtype, from.is_replicated);
  if (from.conjugated) conjugate_patches(session_, to);
}

void Team::move(std::span<const TensorView> held, std::span<const TensorView> wanted,
                int dimensions, DType dtype, bool is_local) {
  if (!session_.dry() && !is_local)
    return redistributor_->redistribute(held, wanted, dimensions, dtype);
  for (const TensorView& to : wanted) {
    if (!is_local) plan_to_send(to.box.volume() * size_of(dtype), 1.0 / size_);
    if (session_.dry()) continue;
    for (const TensorView& from : held) {
      const Box common = from.box.intersect(to.box);
      redistributor_->move(from.window(common), to.window(common));
    }
  }
}

void Team::broadcast(const Matrix& home, int root) {
  if (session_.dry()) return plan_to_send(home.bytes(), root == rank_ ? 1 : 0);
  session_.wait(home);
  redistributor_->broadcast(tensor_part_of({0, 0, home.t()}), root);
}

void Team::sum(const Matrix& home) {
  if (session_.dry()) return plan_to_send(home.bytes(), 2.0 / size_);
  session_.wait(home);
  redistributor_->sum(tensor_part_of({0, 0, home.t()}));
}

// MPI does not promise every rank the same rounding.
void Team::sum(std::vector<double>& values) {
  sum(host_matrix(values.data(), DType::float64, std::ssize(values)));
  broadcast(values, 0);
}

Index Team::largest(Index value) { return session_.dry() ? value : group_->largest(value); }

}  // namespace einfold::linalg::spmd
