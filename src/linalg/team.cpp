#include "linalg/team.h"

#include <algorithm>

#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// Team::sharded() gives a matrix a column stride above 1.
bool is_transposed(const Matrix& sharded) { return sharded.row_stride() != 1; }

Matrix part_of(const Matrix& patch, const Matrix& sharded) {
  Matrix part = is_transposed(sharded) ? patch.t() : patch;
  part.narrow(part.box.intersect(sharded.box));
  return sharded.conjugated ? part.conj() : part;
}

Index most_patch_rows(const Matrix& view) {
  if (!view.is_sharded()) return view.rows();
  return std::min(view.rows(),
                  is_transposed(view) ? view.shards->patch_columns : view.shards->patch_rows);
}

Index volume_of_all(std::span<const TensorView> parts) {
  Index elements = 0;
  for (const TensorView& part : parts) elements += part.box.volume();
  return elements;
}

// Waits for all pending work on this rank's patches, and returns them as the Redistributor's views.
std::vector<TensorView> settled(Session& session, const Matrix& matrix) {
  std::vector<TensorView> parts;
  for (const Matrix& patch : patches_of(matrix)) {
    session.wait(patch);
    parts.push_back({{{patch.row(), patch.column()}, {patch.rows(), patch.columns()}},
                     patch.storage,
                     patch.dtype,
                     {patch.row_stride(), patch.column_stride()}});
  }
  return parts;
}

}  // namespace

std::vector<Matrix> patches_of(const Matrix& view) {
  if (!view.is_sharded()) return {view.at(0, 0)};
  std::vector<Matrix> parts;
  for (const Matrix& patch : view.shards->patches) {
    const Matrix part = part_of(patch, view);
    if (part.empty()) continue;
    parts.push_back(part.at(part.row() - view.row(), part.column() - view.column()));
  }
  return parts;
}

Matrix own(const Matrix& view) {
  if (!view.is_sharded()) return view;
  const Shards& shards = *view.shards;
  const Index block = (is_transposed(view) ? view.row() : view.column()) / shards.patch_columns;
  return part_of(shards.patches.at(block / shards.team->size()), view);
}

// No worker holds a file, so none takes the matrix for its own.
Matrix Team::sharded(DType dtype, Index rows, Index columns, Shards shards) {
  shards.team = this;
  Matrix matrix({.device = {Place::file}}, dtype, rows, columns);
  matrix.strides[1] = std::max<Index>(rows, 2);
  matrix.shards = &shards_.emplace_back(std::move(shards));
  return matrix;
}

Matrix Team::deal_rows(DType dtype, Index rows, Index columns, int ways, bool row_major) {
  const Index first = share_begin(rows, ways, std::min(rank_, ways));
  const Index count = share_begin(rows, ways, std::min(rank_ + 1, ways)) - first;
  const Matrix share = session_.allocate_home(dtype, count, columns);
  return sharded(
      dtype, rows, columns,
      {.patches = {(row_major ? share.reshaped(columns, count).t() : share).at(first, 0)},
       .patch_rows = ceil_div(rows, ways),
       .dealt_rows = ways == size_ ? rows : -1});
}

Matrix Team::deal_blocks(DType dtype, Index rows, Index columns, Index width, BlockRows kept) {
  Shards shards{.patch_columns = width};
  for (Index left = rank_ * width; left < columns; left += size_ * width) {
    const Index top = kept == BlockRows::all ? 0 : std::min(left, rows);
    const Index bottom = kept == BlockRows::diagonal_square ? std::min(left + width, rows) : rows;
    shards.patches.push_back(
        session_.allocate_home(dtype, bottom - top, std::min(width, columns - left)).at(top, left));
  }
  return sharded(dtype, rows, columns, std::move(shards));
}

Matrix Team::allocate(DType dtype, Index rows, Index columns) {
  if (is_alone()) return session_.allocate_home(dtype, rows, columns);
  return rows >= columns ? deal_rows(dtype, rows, columns, size_)
                         : deal_rows(dtype, columns, rows, size_, true).t();
}

Matrix Team::by_rows(const Matrix& matrix, DType dtype, bool copies) {
  if (matrix.is_sharded() && !is_transposed(matrix) && matrix.dtype == dtype &&
      matrix.shards->dealt_rows == matrix.rows()) {
    return matrix;
  }
  const Matrix dealt = deal_rows(dtype, matrix.rows(), matrix.columns(), size_);
  if (copies) move(matrix, dealt);
  return dealt;
}

void Team::plan_to_send(Index bytes, double times) {
  planned_bytes_ += static_cast<double>(bytes) * times * (size_ - 1);
}

double Team::bytes_sent() const {
  return session_.dry() ? planned_bytes_ : redistributor_->bytes_sent();
}

void Team::move(const Matrix& from, const Matrix& to) {
  if (to.empty() || from.is_same_view(to)) return;
  // Messages are cut across the longer side, so that they have long runs in either order.
  if (std::min(most_patch_rows(from), most_patch_rows(to)) <
      std::min(most_patch_rows(from.t()), most_patch_rows(to.t()))) {
    return move(from.t(), to.t());
  }
  move(settled(session_, from), settled(session_, to), 2, to.dtype,
       !from.is_sharded() || from.shards->is_replicated);
  if (from.conjugated != to.conjugated) conjugate_home(session_, to);
}

void Team::move(std::span<const TensorView> held, std::span<const TensorView> wanted,
                int dimensions, DType dtype, bool is_local) {
  if (session_.dry()) {
    // A rank sends its share of what each other rank wants, and no more than it holds.
    const Index elements = std::min(volume_of_all(wanted) / size_, volume_of_all(held));
    return plan_to_send(elements * size_of(dtype), is_local ? 0 : 1);
  }
  if (!is_local) return redistributor_->redistribute(held, wanted, dimensions, dtype);
  for (const TensorView& to : wanted) {
    for (const TensorView& from : held) {
      const Box common = from.box.intersect(to.box);
      redistributor_->move(from.window(common), to.window(common));
    }
  }
}

Storage Team::claim(const TensorView& part, const Storage& storage) {
  return session_.dry() ? storage : claims_.emplace_back(*redistributor_, part).diverted(storage);
}

void Team::deliver_claims() {
  if (!claims_.empty()) session_.wait();
  for (SharedPart& part : std::exchange(claims_, {})) part.deliver();
}

void Team::broadcast(const Matrix& home, int root) {
  if (is_alone() || session_.dry()) return plan_to_send(home.bytes(), root == rank_ ? 1 : 0);
  redistributor_->broadcast(settled(session_, home.t()).front(), root);
}

void Team::sum(const Matrix& home) {
  if (is_alone() || session_.dry()) return plan_to_send(home.bytes(), 2.0 / size_);
  redistributor_->sum(settled(session_, home.t()).front());
}

Matrix Team::relay_for(const Worker& worker, const Matrix& held) {
  return worker.is_cpu() ? held : session_.allocate_home(held.dtype, held.rows(), held.columns());
}

void Team::broadcast(Worker& worker, const Matrix& held, int root) {
  if (is_alone()) return;
  const Scope scope(session_);
  const Matrix home = relay_for(worker, held);
  if (root == rank_) worker.finish(held, home);
  broadcast(home, root);
  if (root != rank_) worker.copy(home, held);
}

void Team::sum(Worker& worker, const Matrix& held) {
  if (is_alone()) return;
  const Scope scope(session_);
  const Matrix home = relay_for(worker, held);
  worker.finish(held, home);
  sum(home);
  worker.copy(home, held);
}

// MPI does not promise every rank the same rounding.
void Team::sum(std::vector<double>& values) {
  sum(host_matrix(values.data(), DType::float64, std::ssize(values)));
  broadcast(values, 0);
}

Index Team::largest(Index value) {
  return is_alone() || session_.dry() ? value : group_->largest(value);
}

}  // namespace einfold::linalg
