#include "contract/checkpoint/rank_checkpoint.h"

#include <cstring>
#include <numeric>

#include "base/errors.h"
#include "contract/checkpoint/digest.h"
#include "runtime/shared_part.h"

namespace einfold {
namespace {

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
  const std::vector<int> order = part.storage_order();
  const Shape places = project(c_order_strides(shape), order);
  const Index size = size_of(part.dtype);
  std::uint64_t sum = 0;
  redistributor.read(part.transposed(order), part.dtype, [&](const TensorView& chunk) {
    check_stop(should_stop);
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

}  // namespace

CheckpointState initial_rank_state(const SpreadJob& job, const Spread& spread) {
  CheckpointState state = CheckpointState::initial(job.job, spread.tree, spread.phases.size());
  state.spread = choices_of(job, spread);
  state.sides.resize(spread.phases.size());
  return state;
}

void RankCheckpoint::begin(const SpreadJob& job, const Spread& spread,
                           std::span<const TensorView> operands, Redistributor& redistributor,
                           const std::function<bool()>& should_stop) {
  job_ = &job;
  spread_ = &spread;
  redistributor_ = &redistributor;
  const Shape extents = job.extents();
  std::uint64_t digest = 0;
  for (int i = 0; i < count_of(operands); ++i) {
    const Distribution& distribution = job.operands[i];
    const Shape shape = project(extents, distribution.labels);
    const Box own = distribution.layout == Layout::blocks
                        ? operands[i].box
                        : default_block(shape, group_.rank(), group_.size());
    const std::uint64_t odd_weight = scrambled(i + 1) | 1U;
    if (!job.job.is_sparse(i)) {
      digest +=
          odd_weight * digest_of_part(operands[i].window(own), shape, redistributor, should_stop);
    } else if (group_.rank() == 0) {
      digest += odd_weight * digest_of_entries(*operands[i].storage.sparse, should_stop);
    }
  }
  group_.sum(&digest, 1, DType::uint64);

  Index bytes = 0;
  for (const Phase& phase : spread.phases) {
    const Box box = project(Box::whole(extents), phase.target.labels);
    places_.push_back(
        TensorView::dense(box, {.file = &data_, .file_offset = bytes}, phase.target.dtype));
    bytes += checked_volume(box.extents, (phase.is_summed ? 2 : 1) * size_of(phase.target.dtype),
                            "a checkpoint's data");
  }
  state_ = initial_rank_state(job, spread);
  state_.data_digest = concat(digest);
  std::optional<CheckpointState> found = find(job.job, state_.data_digest);
  // Version 1 has no layouts.
  if (found && !found->spread.layouts.empty() && found->spread.layouts != state_.spread.layouts) {
    warn_of_redo("is damaged");
    found.reset();
  }
  if (found && reserve(bytes, &*found)) {
    found->spread = std::move(state_.spread);
    state_ = std::move(*found);
    const std::vector<Phase>& phases = spread.phases;
    const auto reads = [&](int reader, int producer) {
      return has(phases[reader].inputs, count_of(operands) + producer);
    };
    drop_damaged(count_of(phases), reads, [&](int phase) {
      return own_checksum(phase, {0, phase == stage() ? done() : phases[phase].grid.cells()},
                          should_stop);
    });
  } else {
    reserve(bytes);
  }
  commit(job.job);
}

// This rank's term of the checksum of `cells`, or of the whole result if the phase is summed.
std::uint64_t RankCheckpoint::own_checksum(int phase, Span cells,
                                           const std::function<bool()>& should_stop) const {
  const Phase& planned = spread_->phases[phase];
  const TensorView whole = part(phase);
  const auto digest = [&](const Box& box) {
    return digest_of_part(whole.window(box), whole.box.extents, *redistributor_, should_stop);
  };
  if (cells.empty()) return 0;
  if (planned.is_summed)
    return digest(default_block(whole.box.extents, group_.rank(), group_.size()));
  std::uint64_t sum = 0;
  for (Index number = cells.begin + group_.rank();
       number < cells.end && group_.rank() < planned.grid.active; number += planned.grid.active) {
    const Box cell = planned.grid.cell(number, job_->extents());
    if (!cell.empty()) sum += digest(project(cell, planned.target.labels));
  }
  return sum;
}

TensorView RankCheckpoint::part(int phase) const {
  TensorView side = places_[phase];
  side.storage.file_offset += state_.sides[phase] * side.box.volume() * size_of(side.dtype);
  return side;
}

void RankCheckpoint::add_cell(const TensorView& cell) {
  unsaved_checksum_ += digest_of_part(cell, places_[stage()].box.extents, *redistributor_, {});
}

void RankCheckpoint::save(Index cells_done, const TensorView* sum) {
  const double before = clock_seconds();
  const int phase = stage();
  const Index cells = spread_->phases[phase].grid.cells();
  std::uint64_t added = std::exchange(unsaved_checksum_, 0);
  if (sum != nullptr) {
    state_.sides[phase] = 1 - state_.sides[phase];
    TensorView place = part(phase).window(sum->box);
    SharedPart shared(*redistributor_, place);
    place.storage = shared.diverted(place.storage);
    redistributor_->move(*sum, place);
    shared.deliver();
    added = digest_of_part(*sum, places_[phase].box.extents, *redistributor_, {});
    state_.checksums[phase] = 0;
  }
  group_.sum(&added, 1, DType::uint64);
  state_.checksums[phase] += added;
  state_.done = {cells_done < cells ? cells_done : 0};
  if (cells_done >= cells) ++state_.stage;
  commit(job_->job);
  const double now = clock_seconds();
  due_ = now + save_interval(now - start_, now - before);
}

}  // namespace einfold
