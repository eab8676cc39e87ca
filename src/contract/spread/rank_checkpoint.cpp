#include "contract/spread/rank_checkpoint.h"

#include <fcntl.h>

#include <cstring>
#include <numeric>

#include "base/errors.h"
#include "runtime/shared_file.h"

namespace einfold {
namespace {

// Save interval = max(clamp(time so far / save_parts), save_cost_factor * time of the last save).
constexpr int save_parts = 8;
constexpr std::chrono::milliseconds least_save_interval{20};
constexpr std::chrono::seconds most_save_interval{60};
constexpr int save_cost_factor = 10;

std::uint64_t scrambled(std::uint64_t word) {
  word = (word ^ (word >> 32U)) * 0x9E3779B97F4A7C15;
  return (word ^ (word >> 29U)) * 0xD6E8FEB86659FD93;
}

// A sum of hashes of (position in the whole tensor, element), so the split among ranks does not
// matter. Checkpoints store this digest, so changing it changes the file format.
std::uint64_t digest_of_part(const TensorView& part, const Shape& shape,
                             Redistributor& redistributor,
                             const std::function<bool()>& should_stop) {
  // Read in storage order, since any other order is too slow for a large file.
  Labels order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{},
                           [&](int axis) { return std::abs(part.strides[axis]); });
  const TensorView sorted{project(part.box, order), part.storage, part.dtype,
                          project({shape, part.strides}, order).extents};
  const Shape places = project({shape, c_order_strides(shape)}, order).extents;
  const Index size = size_of(part.dtype);
  std::uint64_t sum = 0;
  redistributor.read(sorted, part.dtype, [&](const TensorView& chunk) {
    if (should_stop && should_stop()) throw Error(EINFOLD_ERROR_INTERRUPTED, "interrupted.");
    Axes axes{{1, 0, 0, 0}};
    for (int axis = count_of(places) - 1; axis >= 0; --axis) {
      if (chunk.box.extents[axis] > 1)
        axes.push_back({chunk.box.extents[axis], places[axis], 0, 0});
    }
    const Index first =
        std::inner_product(places.begin(), places.end(), chunk.box.origin.begin(), Index{0});
    Odometer place(axes);
    for (Index i = 0, count = chunk.box.volume(); i < count; ++i, place.advance()) {
      std::array<std::uint64_t, 2> words{};
      std::memcpy(words.data(), chunk.storage.memory + (i * size), size);
      sum += scrambled(scrambled(scrambled(first + place->a + 1) ^ words[0]) ^ words[1]);
    }
  });
  return sum;
}

File take_rank_data(Group& group, const StateFile& file) {
  std::optional<File> own;
  if (group.rank() == 0) own = file.take_data_file();
  group.roll_call();
  return own ? std::move(*own) : open_shared(file.data_path(), file.data_path());
}

}  // namespace

RankCheckpoint::RankCheckpoint(Group& group, std::string folder)
    : group_(group), file_{std::move(folder), true}, data_(take_rank_data(group, file_)) {}

void RankCheckpoint::begin(const SpreadJob& job, const Spread& spread,
                           const std::optional<RankState>& found,
                           std::span<const TensorView> operands, Redistributor& redistributor,
                           const std::function<bool()>& should_stop) {
  spread_ = &spread;
  extents_ = job.extents();
  std::uint64_t digest = 0;
  for (int i = 0; i < count_of(operands); ++i) {
    const Distribution& distribution = job.operands[i];
    const Shape shape = project(Box::whole(extents_), distribution.labels).extents;
    const Box own = distribution.layout == Layout::blocks
                        ? operands[i].box
                        : default_block(shape, group_.rank(), group_.size());
    const std::uint64_t odd_weight = scrambled(i + 1) | 1U;
    digest +=
        odd_weight * digest_of_part(operands[i].window(own), shape, redistributor, should_stop);
  }
  group_.sum(&digest, 1, DType::uint64);

  Index bytes = 0;
  for (const Phase& phase : spread.phases) {
    const Box box = project(Box::whole(extents_), phase.target.labels);
    places_.push_back(
        TensorView::dense(box, {.file = &data_, .file_offset = bytes}, phase.target.dtype));
    bytes += checked_volume(box.extents, (phase.is_summed ? 2 : 1) * size_of(phase.target.dtype),
                            "a checkpoint's data");
  }
  state_ = initial_rank_state(job, spread);
  state_.data_digest = concat(digest);
  if (found && found->data_digest != state_.data_digest) {
    file_.refuse("is of other inputs: the operands' values differ");
  }
  // Version 1 has no layouts, and no checksums to tell what a short file has kept.
  const bool is_short = group_.largest(data_.size() < bytes ? 1 : 0) == 1;
  const bool resumes =
      found && (found->layouts.empty() ? !is_short : found->layouts == state_.layouts);
  if (group_.rank() == 0) {
    if (!resumes && file_.exists()) file_.warn_of_redo("is damaged");
    if (is_short) data_.reserve(bytes);
  }
  if (resumes) {
    state_.phase = found->phase;
    state_.done = found->done;
    state_.sides = found->sides;
    state_.checksums = found->checksums;
    group_.roll_call();
    drop_damaged(redistributor, should_stop);
  }
  commit();
}

// This rank's term of the checksum of `cells`, or of the whole result if the phase is summed.
std::uint64_t RankCheckpoint::own_checksum(int phase, Span cells, Redistributor& redistributor,
                                           const std::function<bool()>& should_stop) const {
  const Phase& planned = spread_->phases[phase];
  const TensorView whole = part(phase);
  const auto digest = [&](const Box& box) {
    return digest_of_part(whole.window(box), whole.box.extents, redistributor, should_stop);
  };
  if (cells.empty()) return 0;
  if (planned.is_summed)
    return digest(default_block(whole.box.extents, group_.rank(), group_.size()));
  // Each rank reads the cells that it has written, which no other node may see yet.
  std::uint64_t sum = 0;
  for (Index number = cells.begin + group_.rank();
       number < cells.end && group_.rank() < planned.grid.active; number += planned.grid.active) {
    const Box cell = planned.grid.cell(number, extents_);
    if (!cell.empty()) sum += digest(project(cell, planned.target.labels));
  }
  return sum;
}

// Rewinds to the latest phase whose inputs, and all later phases' inputs, are intact.
void RankCheckpoint::drop_damaged(Redistributor& redistributor,
                                  const std::function<bool()>& should_stop) {
  const std::vector<Phase>& phases = spread_->phases;
  const bool is_version_1 = state_.checksums.empty();
  state_.checksums.resize(phases.size());
  bool is_damaged = false;
  for (int phase = std::min(state_.phase, count_of(phases) - 1); phase >= 0; --phase) {
    const int result = count_of(spread_->tensors) - count_of(phases) + phase;
    const auto reads_it = [&](const Phase& other) { return has(other.inputs, result); };
    if (std::any_of(phases.begin(), phases.begin() + state_.phase, reads_it)) continue;
    const Index done = phase == state_.phase ? state_.done : phases[phase].grid.cells();
    std::uint64_t found = own_checksum(phase, {0, done}, redistributor, should_stop);
    group_.sum(&found, 1, DType::uint64);
    if (is_version_1) state_.checksums[phase] = found;
    if (found == state_.checksums[phase]) continue;
    is_damaged = true;
    state_.phase = phase;
    state_.done = 0;
    std::fill(state_.checksums.begin() + phase, state_.checksums.end(), 0);
  }
  if (is_damaged && group_.rank() == 0) {
    file_.warn_of_redo("has damaged data", concat("the work from pass ", state_.phase + 1, " on"));
  }
}

TensorView RankCheckpoint::place(int phase, int side) const {
  TensorView part = places_[phase];
  part.storage.file_offset += side * part.box.volume() * size_of(part.dtype);
  return part;
}

bool RankCheckpoint::is_due() { return group_.largest(Clock::now() >= due_ ? 1 : 0) == 1; }

void RankCheckpoint::save(Index done, const TensorView* sum, Redistributor& redistributor) {
  const Clock::time_point before = Clock::now();
  const Index cells = state_.grids[state_.phase].cells();
  std::uint64_t added = 0;
  if (sum != nullptr) {
    int& side = state_.sides[state_.phase];
    side = 1 - side;
    redistributor.move(*sum, part(state_.phase).window(sum->box));
    added = digest_of_part(*sum, places_[state_.phase].box.extents, redistributor, {});
    state_.checksums[state_.phase] = 0;
  } else {
    added = own_checksum(state_.phase, {state_.done, std::min(done, cells)}, redistributor, {});
  }
  group_.sum(&added, 1, DType::uint64);
  state_.checksums[state_.phase] += added;
  const bool is_complete = done >= cells;
  state_.done = is_complete ? 0 : done;
  if (is_complete) ++state_.phase;
  commit();
  const Clock::time_point now = Clock::now();
  const auto interval = std::clamp<Clock::duration>((now - start_) / save_parts,
                                                    least_save_interval, most_save_interval);
  due_ = now + std::max(interval, save_cost_factor * (now - before));
}

void RankCheckpoint::commit() {
  data_.flush();
  group_.roll_call();
  if (group_.rank() == 0) file_.write(format_rank_state(state_));
  group_.roll_call();
  // Else a client of NFS could read stale pages of what other nodes have written.
  if (group_.node_count() > 1) posix_fadvise(data_.descriptor(), 0, 0, POSIX_FADV_DONTNEED);
}

void RankCheckpoint::remove() {
  group_.roll_call();
  if (group_.rank() == 0) file_.remove();
}

}  // namespace einfold
