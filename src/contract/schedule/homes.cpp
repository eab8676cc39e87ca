#include "contract/schedule/homes.h"

#include <algorithm>

#include "contract/schedule/arena.h"
#include "contract/schedule/in_place.h"
#include "contract/schedule/packing.h"

namespace einfold {
namespace {

bool is_looped(const Tiling& tiling, Label label) {
  return std::ranges::count(tiling.loops, label, &Loop::label) > 0;
}

// An intermediate on its way from one stage to another.
struct Intermediate {
  int producer;
  int consumer;
  int input;  // its place in the consumer's piece
  Index bytes;
};

class HomeChooser {
 public:
  HomeChooser(const CutRequest& request, const std::vector<StepGroup>& groups)
      : request_(request), job_(request.job), groups_(groups), allowance_(request.allowance()) {
    std::vector<int> stage_of(request.whole.size());
    for (const StepGroup& group : groups) {
      const int stage = stage_of[group.steps.back()] = count_of(homes_.pieces);
      const Piece& piece = homes_.pieces.emplace_back(extract_piece(request.whole, group.steps));
      for (int i = 0; i < count_of(piece); ++i) {
        if (!piece[i].is_input() || piece[i].home) continue;
        const auto elements = static_cast<Index>(job_.expression.volume(piece[i].labels));
        intermediates_.push_back(
            {stage_of[piece[i].number], stage, i, elements * size_of(job_.work_type)});
      }
    }
    std::ranges::stable_sort(intermediates_, std::greater{}, &Intermediate::bytes);
  }

  std::optional<Homes> run(OutputReuse reuse) {
    const bool is_vacant = !request_.final_copy && job_.output.can_hold_intermediates();
    if (reuse != OutputReuse::none) {
      const size_t before = intermediates_.size();
      if (is_vacant && job_.output.dtype == job_.work_type) place_in_output(reuse);
      if (intermediates_.size() == before) return std::nullopt;
    }
    const ArenaLayout empty(count_of(groups_));
    std::array arenas{empty, empty, empty};
    for (const Intermediate& intermediate : intermediates_) {
      if (!place_elsewhere(intermediate, arenas)) return std::nullopt;
    }
    // Packed storages follow the striped ones, in the order of their stages.
    std::ranges::sort(packed_, {}, &Intermediate::producer);
    for (int i = 0; i < count_of(packed_); ++i) {
      Value& value = value_of(packed_[i]);
      value.home.value().storage = job_.striped_storage(count_of(striped_) + i);
      homes_.pieces[packed_[i].producer].back().home = value.home;
    }
    std::ranges::transform(arenas, homes_.tier_bytes.begin(), &ArenaLayout::size);
    if (!striped_.empty()) {
      Index& on_gpus = homes_.tier_bytes[static_cast<size_t>(Tier::device)];
      homes_.stripes = lay_out_stripes(request_.machine, striped_, on_gpus, count_of(groups_));
      on_gpus = std::ranges::max(homes_.stripes.device_bytes);
    }
    return std::move(homes_);
  }

 private:
  Value& value_of(const Intermediate& intermediate) {
    return homes_.pieces[intermediate.consumer][intermediate.input];
  }

  // Looped labels go outermost, so that the tiles of both stages are long runs.
  Labels layout_of(const Intermediate& intermediate, bool is_striped = false) {
    Labels labels = value_of(intermediate).labels;
    if (request_.keeps_layouts) return labels;
    for (const int stage : {intermediate.consumer, intermediate.producer}) {
      std::ranges::stable_partition(
          labels, [&](Label label) { return is_looped(groups_[stage].tiling, label); });
    }
    // Then each GPU's stripe is what that GPU computes.
    const std::vector<Loop>& loops = groups_[intermediate.producer].tiling.loops;
    for (int i = groups_[intermediate.producer].tiling.output_loops - 1; is_striped && i >= 0; --i)
      std::ranges::stable_partition(labels, [&](Label label) { return label == loops[i].label; });
    return labels;
  }

  // A read can pass over gaps, but a write cannot. So the producer's longest runs go innermost.
  Labels packed_layout_of(const Intermediate& intermediate, std::span<const LabelGroup> groups) {
    Labels labels = layout_of(intermediate);
    const std::vector<Loop>& loops = groups_[intermediate.producer].tiling.loops;
    std::ranges::stable_sort(labels, std::greater{}, [&](Label label) {
      const auto loop = std::ranges::find(loops, label, &Loop::label);
      return loop == loops.end() ? 1 : loop->count();
    });
    return with_groups_adjacent(labels, groups);
  }

  void assign(const Intermediate& intermediate, const Labels& labels, const Home& home) {
    const Value placed = value_at(labels, home);
    for (Value* value : {&value_of(intermediate), &homes_.pieces[intermediate.producer].back()}) {
      value->labels = placed.labels;
      value->home = placed.home;
    }
  }

  // Follows the chain of largest inputs down from the last stage, for as long as each fits.
  void place_in_output(OutputReuse reuse) {
    for (int stage = count_of(groups_) - 1;;) {
      const auto intermediate = std::ranges::find(intermediates_, stage, &Intermediate::consumer);
      if (intermediate == intermediates_.end()) return;
      const Value& result = homes_.pieces[stage].back();
      const Labels labels = layout_of(*intermediate);
      Labels pinned = labels;
      std::erase_if(pinned, [&](Label label) {
        return !has(result.labels, label) ||
               (reuse == OutputReuse::looped_labels && !is_looped(groups_[stage].tiling, label));
      });
      const auto strides = strides_inside(result, labels, pinned, job_.expression.extents);
      if (!strides) return;
      Home home = job_.output;
      home.strides = *strides;
      home.update = Update::plain;
      assign(*intermediate, labels, home);
      stage = intermediate->producer;
      intermediates_.erase(intermediate);
    }
  }

  bool place_elsewhere(const Intermediate& intermediate,
                       std::array<ArenaLayout, tier_count>& arenas) {
    for (const Tier place : {Tier::device, Tier::host, Tier::scratch}) {
      const Value& value = value_of(intermediate);
      const auto groups = request_.packs && place != Tier::device ? packable_groups(value)
                                                                  : std::vector<LabelGroup>{};
      const Index bytes =
          groups.empty()
              ? intermediate.bytes
              : std::llround(distinct_elements(value.labels, groups, job_.expression.extents)) *
                    size_of(job_.work_type);
      const auto offset = arenas[static_cast<size_t>(place)].place(
          bytes, buffer_alignment(static_cast<double>(bytes)), intermediate.producer,
          intermediate.consumer, allowance_.of(place));
      if (!offset) continue;
      if (!groups.empty()) {
        const Labels labels = packed_layout_of(intermediate, groups);
        assign(intermediate, labels,
               packed_home(job_, labels, {groups, place == Tier::scratch, false, *offset}, -1));
        packed_.push_back(intermediate);
        return true;
      }
      const Labels labels = layout_of(intermediate, place == Tier::device && request_.stripes);
      Home home{location_of(place, request_.machine), job_.work_type, job_.tier_storage(place),
                *offset, c_order_strides(project(job_.expression.extents, labels))};
      if (home.where.ordinal == DeviceId::several) {
        home.storage = job_.striped_storage(count_of(striped_));
        home.offset = 0;
        const Index slab = (labels.empty() ? 1 : home.strides.front()) * size_of(home.dtype);
        striped_.push_back(
            {intermediate.bytes, slab, intermediate.producer, intermediate.consumer});
      }
      assign(intermediate, labels, home);
      return true;
    }
    return false;
  }

  const CutRequest& request_;
  const Job& job_;
  const std::vector<StepGroup>& groups_;
  Allowance allowance_;
  std::vector<Intermediate> intermediates_;
  std::vector<StripedTensor> striped_;
  std::vector<Intermediate> packed_;
  Homes homes_;
};

}  // namespace

std::optional<Homes> assign_homes(const CutRequest& request, const std::vector<StepGroup>& groups,
                                  OutputReuse reuse) {
  return HomeChooser(request, groups).run(reuse);
}

}  // namespace einfold
