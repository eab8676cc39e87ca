#include "contract/spread/rank_checkpoint.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <numeric>

#include "base/errors.h"
#include "contract/checkpoint/checkpoint.h"
#include "contract/checkpoint/digest.h"
#include "runtime/shared_file.h"
#include "store/pending_file.h"

namespace einfold {
namespace {

// A save comes after this part of the time so far, within bounds, and after ten times its own cost.
constexpr int save_parts = 8;
constexpr std::chrono::milliseconds least_save_interval{20};
constexpr std::chrono::seconds most_save_interval{60};
constexpr int save_cost_factor = 10;

constexpr std::string_view rank_data_name = "einfold.ranks.data";

std::uint64_t scrambled(std::uint64_t word) {
  word = (word ^ (word >> 32U)) * 0x9E3779B97F4A7C15;
  return (word ^ (word >> 29U)) * 0xD6E8FEB86659FD93;
}

// A sum over the elements, each with its place in the whole tensor, so that any rank may take any.
// The checkpoint stores it, so what it computes is part of that format.
std::uint64_t digest_of_part(const TensorView& part, const Shape& shape,
                             Redistributor& redistributor,
                             const std::function<bool()>& should_stop) {
  // In the order of its memory, since a large file could not be read in any other.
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

File take_rank_data(Group& group, const std::string& folder) {
  std::optional<File> own;
  if (group.rank() == 0) own = take_data_file(folder, rank_data_name);
  group.roll_call();
  const std::string path = concat(folder, "/", rank_data_name);
  return own ? std::move(*own) : open_shared(path, path);
}

}  // namespace

RankCheckpoint::RankCheckpoint(Group& group, std::string folder)
    : group_(group), folder_(std::move(folder)), data_(take_rank_data(group, folder_)) {}

void RankCheckpoint::begin(const SpreadJob& job, const Spread& spread,
                           const std::optional<RankState>& found,
                           std::span<const TensorView> operands, Redistributor& redistributor,
                           const std::function<bool()>& should_stop) {
  const Shape extents = job.extents();
  std::uint64_t digest = 0;
  for (int i = 0; i < count_of(operands); ++i) {
    const Distribution& distribution = job.operands[i];
    const Shape shape = project(Box::whole(extents), distribution.labels).extents;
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
    const Box box = project(Box::whole(extents), phase.target.labels);
    places_.push_back(
        TensorView::dense(box, {.file = &data_, .file_offset = bytes}, phase.target.dtype));
    bytes += checked_volume(box.extents, (phase.is_summed ? 2 : 1) * size_of(phase.target.dtype),
                            "a checkpoint's data");
    state_.grids.push_back(phase.grid);
  }
  if (found) {
    const auto refuse = [&](std::string_view reason) { refuse_rank_state(folder_, reason); };
    if (found->data_digest != concat(digest))
      refuse("is of other inputs: the operands' values differ");
    if (data_.size() < bytes)
      refuse(concat("is damaged: ", data_.name(), " is missing or cut short"));
    state_ = *found;
    return;
  }
  state_ = {digest_of_job(job.job), concat(digest), spread.tree,
            job.job.keeps_slices,   spread.cuts,    std::move(state_.grids)};
  state_.sides.resize(spread.phases.size());
  if (group_.rank() == 0) data_.reserve(bytes);
  commit();
}

TensorView RankCheckpoint::place(int phase, int side) const {
  TensorView part = places_[phase];
  part.storage.file_offset += side * part.box.volume() * size_of(part.dtype);
  return part;
}

bool RankCheckpoint::is_due() { return group_.largest(Clock::now() >= due_ ? 1 : 0) == 1; }

void RankCheckpoint::save(Index done, const TensorView* sum, Redistributor& redistributor) {
  const Clock::time_point before = Clock::now();
  if (sum != nullptr) {
    int& side = state_.sides[state_.phase];
    side = 1 - side;
    redistributor.move(*sum, part(state_.phase).window(sum->box));
  }
  const bool is_complete = done >= state_.grids[state_.phase].cells();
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
  if (group_.rank() == 0) {
    write_text_file(rank_state_path(folder_), format_rank_state(state_));
    flush_folder(folder_);
  }
  group_.roll_call();
  // Else a client of NFS could read stale pages of what other nodes have written.
  if (group_.node_count() > 1) posix_fadvise(data_.descriptor(), 0, 0, POSIX_FADV_DONTNEED);
}

void RankCheckpoint::remove() {
  group_.roll_call();
  if (group_.rank() != 0) return;
  unlink(rank_state_path(folder_).c_str());
  unlink(data_.name().c_str());
}

}  // namespace einfold
