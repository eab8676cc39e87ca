#include "linalg/team.h"

#include <algorithm>

#include "linalg/checkpoint/step_checkpoint.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// A grid may leave out one rank in this many, if that saves a third of the traffic.
constexpr int ranks_for_one_idle = 12;

// Below this size, a message takes mostly its latency, so it is not worth cutting up.
constexpr Index least_piece_bytes = 4 * KiB;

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

// Waits for all pending work on the matrix, and returns it as the Redistributor's view.
TensorView settled(Session& session, const Matrix& matrix) {
  session.wait(matrix.footprint(true));
  return {{{matrix.row(), matrix.column()}, {matrix.rows(), matrix.columns()}},
          matrix.storage,
          matrix.dtype,
          {matrix.row_stride(), matrix.column_stride()}};
}

std::vector<TensorView> settled_patches(Session& session, const Matrix& matrix) {
  std::vector<TensorView> parts;
  for (const Matrix& patch : patches_of(matrix)) parts.push_back(settled(session, patch));
  return parts;
}

// Messages, as one step of a checkpoint.
void communicate(Session& session, std::span<const TensorView> read,
                 std::span<const TensorView> written, const std::function<void()>& work,
                 bool is_collective = true) {
  if (session.checkpoint() == nullptr) return work();
  session.checkpoint()->take(
      {"message", {read.begin(), read.end()}, {written.begin(), written.end()}, is_collective},
      work);
}

Span rows_kept(BlockRows kept, Index left, Index width, Index rows) {
  return {kept == BlockRows::all ? 0 : std::min(left, rows),
          kept == BlockRows::diagonal_square ? std::min(left + width, rows) : rows};
}

// How many elements of `part`, which is at() its place in `view`, a patch on some rank covers.
Index elements_covered(const Matrix& view, const Matrix& part) {
  if (!view.is_sharded() || view.shards->kept == BlockRows::all) return part.elements();
  if (is_transposed(view)) return elements_covered(view.t(), part.t());
  const Index width = view.shards->patch_columns;
  const auto box = part.at(view.row() + part.row(), view.column() + part.column()).box;
  Index elements = 0;
  for (Index left = round_down(box.origin[1], width); left < box.origin[1] + box.extents[1];
       left += width) {
    const Span rows = rows_kept(view.shards->kept, left, width, view.row() + view.rows());
    elements += box.intersect({{rows.begin, left, 0}, {rows.size(), width, 1}}).volume();
  }
  return elements;
}

bool is_replicated(const Matrix& view) { return !view.is_sharded() || view.shards->is_replicated; }

// What this rank sends in Team::move(): all that any rank wants of its patches, less its own part.
Index elements_to_send(const Matrix& from, const Matrix& to, int ranks) {
  const std::vector<Matrix> wanted = patches_of(to);
  Index elements = 0;
  for (const Matrix& held : patches_of(from)) {
    elements += elements_covered(to, held) * (is_replicated(to) ? ranks : 1);
    for (const Matrix& kept : wanted) elements -= held.box.intersect(kept.box).volume();
  }
  return elements;
}

// One of `count` even pieces of a matrix, in whole columns if there are enough.
Matrix piece_of(const Matrix& matrix, Index count, Index number) {
  if (matrix.columns() < count && matrix.rows() > matrix.columns())
    return piece_of(matrix.t(), count, number).t();
  const Index first = share_begin(matrix.columns(), count, number);
  return matrix.column_range(first, share_begin(matrix.columns(), count, number + 1) - first);
}

}  // namespace

std::vector<Matrix> patches_of(const Matrix& view) {
  if (!view.is_sharded()) return {view.at(0, 0)};
  std::vector<Matrix> parts;
  const Grid& grid = view.shards->grid;
  for (const Matrix& patch : view.shards->patches) {
    for (Index top = 0; top < patch.rows(); top += grid.tile_rows) {
      const Matrix tile = patch.row_range(top, grid.tile_rows);
      const Matrix part = part_of(tile.at(grid.matrix_row(tile.row()), tile.column()), view);
      if (part.empty()) continue;
      parts.push_back(part.at(part.row() - view.row(), part.column() - view.column()));
    }
  }
  return parts;
}

Matrix own(const Matrix& view) {
  if (!view.is_sharded()) return view;
  if (is_transposed(view)) return own(view.t()).t();
  const Shards& shards = *view.shards;
  const Span rows = shards.grid.local_rows(view.row(), view.rows());
  Matrix local = view.at(rows.begin, view.column());
  local.box.extents[0] = rows.size();
  return part_of(shards.patches.at(view.column() / shards.patch_columns / shards.grid.columns),
                 local);
}

Grid Team::grid(int column_cost) const {
  const auto cost = [&](int rows) {
    const int columns = size_ / rows;
    return ((column_cost * rows) + columns) * (rows * columns == size_ ? 2 : 3);
  };
  int best = 1;
  for (int rows = 2; rows * rows <= size_; ++rows) {
    if (size_ % rows <= size_ / ranks_for_one_idle && cost(rows) < cost(best)) best = rows;
  }
  const int columns = size_ / best;
  if (rank_ >= best * columns) return {.rows = best, .columns = columns, .column = -1};
  return {.rows = best, .columns = columns, .row = rank_ / columns, .column = rank_ % columns};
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
  return with_share((row_major ? share.reshaped(columns, count).t() : share).at(first, 0), rows,
                    ways);
}

Matrix Team::with_share(const Matrix& share, Index rows, int ways) {
  return sharded(share.dtype, rows, share.columns(),
                 {.patches = {share},
                  .patch_rows = ceil_div(rows, ways),
                  .dealt_rows = ways == size_ ? rows : -1});
}

Matrix Team::deal_blocks(DType dtype, Index rows, Index columns, Index width, BlockRows kept,
                         const Grid& grid, Index headroom) {
  Shards shards{.patch_rows = grid.tile_rows, .patch_columns = width, .grid = grid, .kept = kept};
  for (Index left = 0; left < columns; left += width) {
    if (!grid.has_block(left / width)) continue;
    const Span all = rows_kept(kept, left, width, rows);
    const Span local = grid.local_rows(all.begin, all.size());
    const Matrix room =
        session_.allocate_home(dtype, headroom + local.size(), std::min(width, columns - left));
    shards.patches.push_back(room.row_range(headroom).at(local.begin, left));
  }
  return sharded(dtype, rows, columns, std::move(shards));
}

Matrix Team::allocate(DType dtype, Index rows, Index columns) {
  if (is_alone()) return session_.allocate_home(dtype, rows, columns);
  return rows >= columns ? deal_rows(dtype, rows, columns, size_)
                         : deal_rows(dtype, columns, rows, size_, true).t();
}

Matrix Team::by_rows(const Matrix& matrix, DType dtype, bool copies, int ways) {
  if (ways == 0) ways = size_;
  const Index rows = matrix.rows();
  if (matrix.is_sharded() && !is_transposed(matrix) && matrix.dtype == dtype &&
      matrix.shards->dealt_rows == rows && ways == size_) {
    return matrix;
  }
  const Index first = share_begin(rows, ways, std::min(rank_, ways));
  const Index count = share_begin(rows, ways, std::min(rank_ + 1, ways)) - first;
  const std::vector<Matrix> patches = patches_of(matrix);
  const auto has_share = [&](const Matrix& patch) {
    return count > 0 && patch.dtype == dtype && !patch.conjugated &&
           patch.storage.device.place != Place::file &&
           patch.box.contains({{first, 0, 0}, {count, matrix.columns(), 1}});
  };
  const auto found = std::ranges::find_if(patches, has_share);
  const Matrix dealt = found == patches.end()
                           ? deal_rows(dtype, rows, matrix.columns(), ways)
                           : with_share(found->row_range(first - found->row(), count), rows, ways);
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
  if (!session_.dry()) {
    move(settled_patches(session_, from), settled_patches(session_, to), 2, to.dtype,
         is_replicated(from));
  } else if (!is_replicated(from)) {
    planned_bytes_ += static_cast<double>(elements_to_send(from, to, size_) * size_of(to.dtype));
  }
  if (from.conjugated != to.conjugated) conjugate_home(session_, to);
}

void Team::move(std::span<const TensorView> held, std::span<const TensorView> wanted,
                int dimensions, DType dtype, bool is_local) {
  if (session_.dry()) {
    // A rank sends its share of what each other rank wants, and no more than it holds.
    const Index elements = std::min(volume_of_all(wanted) / size_, volume_of_all(held));
    return plan_to_send(elements * size_of(dtype), is_local ? 0 : 1);
  }
  const auto work = [&] {
    if (!is_local) return redistributor_->redistribute(held, wanted, dimensions, dtype);
    for (const TensorView& to : wanted) {
      for (const TensorView& from : held) {
        const Box common = from.box.intersect(to.box);
        redistributor_->move(from.window(common), to.window(common));
      }
    }
  };
  communicate(session_, held, wanted, work, !is_local);
}

Storage Team::claim(const TensorView& part, const Storage& storage) {
  if (session_.dry()) return storage;
  const SharedPart& claimed = claims_.emplace_back(*redistributor_, part);
  if (StepCheckpoint* checkpoint = session_.checkpoint())
    checkpoint->keep({part.box, claimed.diverted(part.storage), part.dtype, part.strides});
  return claimed.diverted(storage);
}

void Team::deliver_claims() {
  if (!claims_.empty()) session_.wait();
  for (SharedPart& part : std::exchange(claims_, {})) part.deliver();
}

// The matrix itself if messages can reach it, or else a new home that stands in for it.
Matrix Team::relay_for(const Matrix& matrix, bool is_sent, bool needs_host) {
  Worker& holder = worker_near(session_, matrix);
  const bool is_direct = terms_.is_gpu_aware && holder.number() == 0 && !needs_host;
  if (holder.is_cpu() || matrix.empty() || is_direct) return matrix;
  const Matrix home = session_.allocate_home(matrix.dtype, matrix.rows(), matrix.columns());
  if (is_sent) holder.finish(matrix, home);
  return home;
}

void Team::exchange(std::span<const Shipment> sends, std::span<const Shipment> receives) {
  const Scope scope(session_);
  std::vector<Shipment> outgoing;
  std::vector<Shipment> incoming;
  std::vector<Matrix> targets;
  auto own_place = receives.begin();
  for (const auto& [peer, matrix] : sends) {
    if (peer != rank_) {
      outgoing.push_back({peer, relay_for(matrix, true)});
      planned_bytes_ += static_cast<double>(matrix.bytes());
      continue;
    }
    own_place = std::ranges::find(own_place, receives.end(), rank_, &Shipment::peer);
    worker_near(session_, own_place->matrix).copy(matrix, own_place->matrix);
    ++own_place;
  }
  for (const auto& [peer, matrix] : receives) {
    if (peer == rank_) continue;
    incoming.push_back({peer, relay_for(matrix, false)});
    targets.push_back(matrix);
  }
  if (!session_.dry()) {
    DType dtype = DType::uint8;
    const auto parcels_of = [&](const std::vector<Shipment>& shipments) {
      std::vector<Parcel> parcels;
      for (const auto& [peer, matrix] : shipments) {
        parcels.push_back({peer, settled(session_, matrix.t())});
        dtype = matrix.dtype;
      }
      return parcels;
    };
    const std::vector<Parcel> sent = parcels_of(outgoing);
    const std::vector<Parcel> received = parcels_of(incoming);
    const auto parts_in = [&](const std::vector<Parcel>& parcels) {
      std::vector<TensorView> parts;
      if (session_.checkpoint() != nullptr)
        std::ranges::transform(parcels, std::back_inserter(parts), &Parcel::part);
      return parts;
    };
    communicate(session_, parts_in(sent), parts_in(received),
                [&] { redistributor_->exchange(sent, received, dtype); });
  }
  for (size_t i = 0; i < targets.size(); ++i)
    worker_near(session_, targets[i]).copy(incoming[i].matrix, targets[i]);
}

void Team::broadcast(const Matrix& matrix, int root) {
  broadcast({&matrix, 1}, line().row_from(root));
}

// MPI's own broadcast serves only whole communicators, and not every MPI's takes GPU memory.
void Team::broadcast(std::span<const Matrix> matrices, std::span<const int> ranks,
                     std::span<const int> roots) {
  if (ranks.size() == 1) return;
  if (std::ranges::count(ranks, rank_) == 0) matrices = {};
  const Scope scope(session_);
  std::vector<Shipment> relays;
  for (const Matrix& matrix : matrices) {
    const int root = roots.empty() ? ranks.front() : roots[relays.size()];
    relays.push_back({root, relay_for(matrix, root == rank_)});
  }
  if (std::ssize(ranks) < size_ || terms_.is_gpu_aware) {
    broadcast_in_pieces(relays, ranks);
  } else {
    for (const auto& [root, relay] : relays) {
      plan_to_send(relay.bytes(), root == rank_ ? 1 : 0);
      if (session_.dry()) continue;
      const TensorView part = settled(session_, relay.t());
      communicate(session_, {}, {&part, root == rank_ ? 0U : 1U},
                  [&, from = root] { redistributor_->broadcast(part, from); });
    }
  }
  for (size_t i = 0; i < relays.size(); ++i) {
    if (relays[i].peer == rank_) continue;
    worker_near(session_, matrices[i]).copy(relays[i].matrix, matrices[i]);
  }
}

// A root sends each taker one piece, which that rank passes on to the other takers. So the time
// does not grow with their number.
void Team::broadcast_in_pieces(std::span<const Shipment> from_roots, std::span<const int> ranks) {
  const Index count = std::ssize(ranks) - 1;
  struct Stage {
    std::vector<Shipment> sends, receives;
  };
  std::array<Stage, 2> stages;
  const auto ship = [&](Stage& stage, int from, int to, const Matrix& matrix) {
    if (from == rank_) stage.sends.push_back({to, matrix});
    if (to == rank_) stage.receives.push_back({from, matrix});
  };
  for (const auto& [root, matrix] : from_roots) {
    std::vector takers(ranks.begin(), ranks.end());
    std::erase(takers, root);
    const bool is_cut = matrix.bytes() >= count * least_piece_bytes;
    const Index own_place = std::ranges::find(takers, rank_) - takers.begin();
    const Matrix own_piece = piece_of(matrix, count, own_place % count);
    for (Index i = 0; i < count; ++i) {
      const Matrix piece = is_cut ? piece_of(matrix, count, i) : matrix;
      ship(stages[0], root, takers[i], piece);
      if (!is_cut || takers[i] == rank_ || root == rank_) continue;
      ship(stages[1], takers[i], rank_, piece);
      ship(stages[1], rank_, takers[i], own_piece);
    }
  }
  exchange(stages[0].sends, stages[0].receives);
  if (count > 1) exchange(stages[1].sends, stages[1].receives);
}

void Team::sum(const Matrix& matrix) {
  if (is_alone()) return;
  const Scope scope(session_);
  const Matrix home = relay_for(matrix, true, true);
  plan_to_send(home.bytes(), 2.0 / size_);
  if (!session_.dry()) {
    const TensorView part = settled(session_, home.t());
    communicate(session_, {}, {&part, 1}, [&] { redistributor_->sum(part); });
  }
  worker_near(session_, matrix).copy(home, matrix);
}

void Team::with_fallback(const std::function<bool()>& fast, const std::function<void()>& safe) {
  session_.with_fallback(fast, [&] {
    const double planned = planned_bytes_;
    safe();
    planned_bytes_ = planned;
  });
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
