#include "contract/schedule/cuts.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>
#include <utility>

#include "contract/schedule/lower.h"
#include "contract/schedule/sketch.h"
#include "contract/schedule/stripe_layout.h"
#include "device/gpu/emulation.h"

namespace einfold {
namespace {

// A tree of up to `few_steps` steps keeps `wide_beam` candidates a subtree, each tiled afresh.
constexpr int few_steps = 10;
constexpr int wide_beam = 3;

// A stage of this many steps stops growing if a cut is possible, since tiling it again is slow.
constexpr int many_steps = 200;

// A subtree whose values add up to less than this share of the memory is never cut.
constexpr double light_share = 1.0 / 8;

// A step whose tensors take less than this share of the memory leaves room for its stage's others.
constexpr double in_core_share = 1.0 / 2;

// A way to compute a subtree: its topmost stage, which can still grow, and the stages that feed it.
struct Candidate {
  std::vector<int> steps;
  std::vector<const Candidate*> feeders;
  double feeder_score = 0;
  Tiling tiling{};
  double score = HUGE_VAL;  // includes `feeder_score`; infinite until the stage is tiled
};
using CandidatePtr = std::shared_ptr<const Candidate>;

class Cutter {
 public:
  explicit Cutter(const CutRequest& request)
      : request_(request),
        whole_(request.whole),
        allowance_(request.allowance()),
        thorough_(std::ranges::count_if(whole_, std::not_fn(&Value::is_input)) <= few_steps),
        beams_(whole_.size()) {
    for (const Value& value : whole_) {
      homes_.push_back(value.home || value.is_sparse() ? value.home : likely_home(value));
      double weight = bytes_of(value);
      for (const int child : {value.left, value.right}) {
        if (child != no_value) weight += weights_[child];
      }
      weights_.push_back(weight);
    }
  }

  std::optional<std::vector<StepGroup>> run() {
    const int root = count_of(whole_) - 1;
    const int top = request_.final_copy ? whole_[root].left : root;
    if (!homes_[top]) return std::nullopt;
    CandidatePtr best = uncut(top);
    if (!keeps_slices() && (!best || worth_cutting(*best))) {
      for (int value = 0; value <= top; ++value) extend(value, value == top);
      // The rough scores of cuts by rule are no match for that of the slices.
      if (best && !request_.sliced.empty() && request_.deadline.has_passed()) beams_[top].clear();
      for (const CandidatePtr& other : beams_[top]) {
        if (other->score < (best ? best->score : HUGE_VAL)) best = other;
      }
    }
    if (best && request_.final_copy) best = tiled({{root}, {finished(best)}, best->score}, {});
    if (!best) return std::nullopt;

    std::vector<StepGroup> groups;
    for (std::vector<const Candidate*> pending{best.get()}; !pending.empty();) {
      const Candidate* stage = pending.back();
      pending.pop_back();
      groups.push_back({stage->steps, stage->tiling});
      pending.insert(pending.end(), stage->feeders.begin(), stage->feeders.end());
    }
    std::ranges::sort(groups, {}, [](const StepGroup& group) { return group.steps.back(); });
    return groups;
  }

 private:
  bool keeps_slices() const { return request_.job.keeps_slices && !request_.sliced.empty(); }

  double bytes_of(const Value& value) const {
    return value.is_sparse() ? 0 : request_.job.bytes_of(value.labels);
  }

  // Where the value would be stored after a cut. `company` leaves room for other intermediates.
  std::optional<Home> likely_home(const Value& value) const {
    const Job& job = request_.job;
    const double bytes = bytes_of(value);
    const auto groups = request_.packs ? packable_groups(value) : std::vector<LabelGroup>{};
    const double packed_bytes = distinct_elements(value.labels, groups, job.expression.extents) *
                                static_cast<double>(size_of(job.work_type));
    const bool reuses_output = job.output.can_hold_intermediates() && request_.optimistic &&
                               !request_.machine.durable && bytes <= bytes_of(whole_.back());
    for (const Tier place : {Tier::device, Tier::host, Tier::scratch}) {
      const double company =
          request_.optimistic && (place != Tier::device || request_.stripes) ? 1 : 3;
      if (place != Tier::device && !groups.empty()) {
        if (packed_bytes * company > static_cast<double>(allowance_.of(place))) continue;
        Home home{{Place::file}, job.work_type};
        home.packing = {groups, place == Tier::scratch};
        return home;
      }
      if (place == Tier::scratch && reuses_output) return Home{job.output.where, job.work_type};
      if (bytes * company > static_cast<double>(allowance_.of(place))) continue;
      Home home{location_of(place, request_.machine), job.work_type};
      if (request_.keeps_layouts)
        home.strides = c_order_strides(project(job.expression.extents, value.labels));
      return home;
    }
    return std::nullopt;
  }

  // Null if the stage does not fit.
  CandidatePtr tiled(Candidate candidate, const TilerEffort& effort) const {
    Piece piece = extract_piece(whole_, candidate.steps);
    for (Value& value : piece) {
      if (value.is_input() || &value == &piece.back()) value.home = homes_[value.number];
    }
    const Limits limits{
        .memory = tile_memory(piece, request_.job.work_type, allowance_.working, request_.machine),
        .partial_bytes = allowance_.of(allowance_.partials) / 2,
        .widens_sums = request_.job.widens_sums,
        .keeps_operand_types = request_.job.keeps_operand_types};
    const std::optional<Tiled> found = find_tiling(
        {piece, request_.job.expression.extents, request_.machine, request_.job.work_type, limits},
        effort, request_.deadline);
    if (!found) return nullptr;
    candidate.tiling = found->tiling;
    candidate.score = candidate.feeder_score + found->cost.score;
    return std::make_shared<const Candidate>(std::move(candidate));
  }

  CandidatePtr uncut(int top) const {
    Candidate all;
    for (int value = 0; value <= top; ++value) {
      if (!whole_[value].is_input()) all.steps.push_back(value);
    }
    if (keeps_slices()) {
      all.score = 0;  // the only candidate, so the score does not matter
      return std::make_shared<const Candidate>(std::move(all));
    }
    const Tiling slices = slice_loops(request_.job.expression, request_.sliced);
    const bool hinted = !slices.loops.empty();
    return tiled(
        std::move(all),
        {.hints = {&slices, hinted ? 1U : 0U}, .hints_only = hinted, .is_optional = !hinted});
  }

  // Cuts can only pay where the memory forces loops, or to keep several devices busy.
  bool worth_cutting(const Candidate& all) const {
    if (all.steps.size() == 1) return false;
    return thorough_ ? !all.tiling.loops.empty() || request_.machine.device_count() > 1
                     : !all.tiling.loops.empty() && !is_light(all.steps.back());
  }

  bool is_light(int value) const {
    return !thorough_ && weights_[value] <= light_share * static_cast<double>(allowance_.working);
  }

  const Candidate* finished(const CandidatePtr& stage) {
    return finished_.emplace_back(stage).get();
  }

  // Chains are so cheap to repeat that obtaining host memory for a cut can cost more.
  double first_touch_seconds(int value) const {
    const bool counts =
        !request_.job.chain_steps.empty() && homes_[value] && homes_[value]->where.is_cpu();
    return counts ? bytes_of(whole_[value]) / fresh_host_memory : 0;
  }

  // The parent's options: extend one of the child's candidate stages, or cut and read its result.
  std::vector<Candidate> choices(int child) {
    if (child == no_value || whole_[child].is_input()) return {Candidate{}};
    const std::vector<CandidatePtr> beam = std::move(beams_[child]);
    std::vector<Candidate> options;
    const bool can_end = !beam.empty() && std::isfinite(beam.front()->score);
    if (can_end) {
      options.push_back(
          {{}, {finished(beam.front())}, beam.front()->score + first_touch_seconds(child)});
    }
    for (const CandidatePtr& open : beam) {
      if (!can_end || count_of(open->steps) < many_steps) options.push_back(*open);
    }
    return options;
  }

  static Candidate join(const Candidate& left, const Candidate& right, int step) {
    Candidate joined{{}, left.feeders, left.feeder_score + right.feeder_score};
    std::ranges::merge(left.steps, right.steps, std::back_inserter(joined.steps));
    joined.steps.push_back(step);
    joined.feeders.insert(joined.feeders.end(), right.feeders.begin(), right.feeders.end());
    return joined;
  }

  // Without tiling anything: cuts before and after each step that needs loops, and cuts long
  // stages. The score is a rough one.
  void extend_by_rule(int value) {
    const Value& step = whole_[value];
    std::array<Candidate, 2> parts;
    double added = 0;
    for (const int side : {0, 1}) {
      const int child = side == 0 ? step.left : step.right;
      if (child == no_value || whole_[child].is_input()) continue;
      if (beams_[child].empty()) return;
      const CandidatePtr open = std::exchange(beams_[child], {}).front();
      const double score = std::isfinite(open->score) ? open->score : open->feeder_score;
      const bool cuts = homes_[child] && (count_of(open->steps) >= many_steps ||
                                          needs_loops(child) || needs_loops(value));
      parts[side] = cuts ? Candidate{{}, {finished(open)}} : *open;
      added += score + (cuts ? spill_seconds(bytes_of(whole_[child]), request_.machine) : 0);
    }
    Candidate joined = join(parts[0], parts[1], value);
    const Job& job = request_.job;
    const double flops = job.expression.volume(labels_in_step(whole_, step)) *
                         flops_per_position(EINFOLD_PRODUCT, job.work_type);
    joined.score =
        added + request_.machine.rates.step_seconds(flops, step_bytes(value), job.work_type);
    beams_[value] = {std::make_shared<const Candidate>(std::move(joined))};
  }

  double step_bytes(int value) const {
    double bytes = bytes_of(whole_[value]);
    for (const int child : {whole_[value].left, whole_[value].right}) {
      if (child != no_value) bytes += bytes_of(whole_[child]);
    }
    return bytes;
  }

  bool needs_loops(int value) const {
    return step_bytes(value) > in_core_share * static_cast<double>(allowance_.working);
  }

  void extend(int value, bool is_top) {
    if (whole_[value].is_input()) return;
    if (request_.deadline.has_passed()) return extend_by_rule(value);
    const std::vector<Candidate> lefts = choices(whole_[value].left);
    const std::vector<Candidate> rights = choices(whole_[value].right);
    std::vector<CandidatePtr>& beam = beams_[value];
    for (const Candidate& left : lefts) {
      for (const Candidate& right : rights) {
        Candidate joined = join(left, right, value);
        const std::array hints{left.tiling, right.tiling};
        if (!homes_[value] || (!is_top && is_light(value) && joined.steps.size() < many_steps)) {
          // No stage ends here, so skip the tiling and keep the candidate with the fewest cuts.
          joined.tiling = hints[hints[0].loops.size() < hints[1].loops.size() ? 1 : 0];
          // A chain's factors may be cut off, which is weighed at the chain's top.
          if (!thorough_ || !whole_[value].is_sparse()) beam.clear();
          beam.push_back(std::make_shared<const Candidate>(std::move(joined)));
          continue;
        }
        TilerEffort effort{.hints = hints,
                           .hints_only = !thorough_,
                           .share = 1.0 / (thorough_ ? few_steps : many_steps)};
        if (!beam.empty()) effort.worst_score = beam.front()->score - joined.feeder_score;
        if (CandidatePtr found = tiled(std::move(joined), effort)) beam.push_back(std::move(found));
        std::ranges::stable_sort(beam, {}, &Candidate::score);
      }
    }
    // Of a chain's candidates, the last has the fewest cuts.
    if (whole_[value].is_sparse() && count_of(beam) > wide_beam) beam[wide_beam - 1] = beam.back();
    beam.resize(std::min(count_of(beam), thorough_ ? wide_beam : 1));
  }

  const CutRequest& request_;
  const Piece& whole_;
  Allowance allowance_;
  bool thorough_;
  std::vector<std::optional<Home>> homes_;
  std::vector<double> weights_;  // the bytes of all values in each subtree
  std::vector<std::vector<CandidatePtr>> beams_;
  std::vector<CandidatePtr> finished_;  // owns every stage that may feed another
};

}  // namespace

Allowance CutRequest::allowance() const {
  Allowance allowance(machine);
  if (stripes) allowance.rest[static_cast<size_t>(Tier::device)] = striped_room(machine);
  return allowance;
}

std::optional<std::vector<StepGroup>> choose_cuts(const CutRequest& request) {
  return Cutter(request).run();
}

Index tile_memory(const Piece& piece, DType dtype, Index working, const Machine& machine) {
  if (may_emulate(machine, dtype) && working >= 4 * gpu::most_emulation_workspace)
    working -= gpu::most_emulation_workspace;
  const auto may_permute = [](const Value& value) { return value.labels.size() > 2; };
  if (!std::ranges::any_of(piece, may_permute)) return working - std::min(working / 64, 32 * MiB);
  return working - std::min(working / 8, machine.is_cpu() ? 2 * MiB * machine.threads : GiB);
}

}  // namespace einfold
