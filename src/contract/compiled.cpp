#include "contract/compiled.h"

#include <algorithm>
#include <ranges>

#include "base/errors.h"
#include "base/log.h"
#include "contract/checkpoint/stage_checkpoint.h"
#include "contract/compressed_product.h"
#include "contract/pages.h"
#include "contract/run/rescaling.h"
#include "contract/schedule/planner.h"
#include "contract/small_plan.h"
#include "contract/sparse_operands.h"
#include "runtime/aliasing.h"
#include "runtime/borrowing.h"

namespace einfold {
namespace {

// Needs below this are assumed to be met, since asking the system would cost more than the job.
constexpr Index unchecked_bytes = 64 * MiB;

constexpr double instant_flops = 1e5;

std::optional<Tree> saved_or_given_tree(const Einsum& einsum, const std::string& checkpoint,
                                        Job& job) {
  if (const auto found = checkpoint.empty() ? std::nullopt : read_checkpoint({checkpoint}, job)) {
    job.keeps_slices = found->keeps_slices;
    job.choices = found->choices;
    return found->tree;
  }
  return given_tree(einsum, job);
}

// A promised symmetry is checked when the operands are opened, which a replay leaves out.
bool promises_symmetry(const std::vector<Tensor>& operands) {
  return std::ranges::any_of(
      operands, [](const Tensor& operand) { return !operand.symmetry.groups.empty(); });
}

PlanKey key_of(const Call& call, const Einsum& einsum) {
  const auto& [subscripts, operands, out, earlier, is_run] = einsum;
  PlanKey key = einfold::key_of(call.settings(), subscripts);
  key.add(out != nullptr, earlier != nullptr, update_of(call.control()));
  if (earlier != nullptr) {
    key.add(earlier->job.keeps_slices);
    key.add(earlier->tree.sliced);
    key.add(earlier->tree.pairs);
  }
  key.add(operands);
  key.add(find_twins(operands));
  if (out == nullptr) return key;
  key.add(*out);
  for (const Overlap& overlap : find_overlaps(operands, *out, false, is_run))
    key.add(overlap.operand, overlap.same_origin);
  return key;
}

}  // namespace

std::shared_ptr<const Compiled> Compiled::find_or_make(const Call& call, const Einsum& einsum) {
  const PlanKey key = key_of(call, einsum);
  auto& cache = PlanCache<Compiled>::instance();
  std::shared_ptr<const Compiled> compiled = cache.find(key);
  // The key does not record whether the output file is also an operand.
  const bool to_file = einsum.out != nullptr && is_named_file(*einsum.out);
  if (compiled && compiled->still_fits() && compiled->has_pages_of(einsum) &&
      (!to_file || compiled->matches(einsum.operands, *einsum.out, update_of(call.control())))) {
    return compiled;
  }
  compiled = std::make_shared<const Compiled>(call, einsum);
  compiled->is_small() ? cache.offer(key, compiled) : cache.insert(key, compiled);
  return compiled;
}

Compiled::Compiled(const Call& call, const Einsum& einsum, bool sorts_entries)
    : forecast_(std::ranges::any_of(einsum.operands, is_description)),
      update_(update_of(call.control())) {
  const TraceSpan span("plan", "plan");
  if (!sorts_entries) compressed_ = CompressedProduct::plan(call, einsum);
  if (compressed_ && !compressed_->may_be_unsorted()) {
    result_ = compressed_->result();
    if (einsum.out == nullptr) unallocated_result_ = byte_span(result_).high;
    schedule_ = compressed_->schedule();
    report_ = compressed_->report();
  } else if (std::optional<SmallPlan> small = plan_small(call, einsum)) {
    result_ = std::move(small->result);
    report_ = std::move(small->report);
    replay_.emplace(small->program, *small->machine);
  } else {
    use_planner(call, einsum);
  }
  if (promises_symmetry(einsum.operands)) replay_.reset();
  layouts_.reserve(einsum.operands.size());
  std::ranges::transform(einsum.operands, std::back_inserter(layouts_), layout_of);
  footprints_.reserve(layouts_.size() + 1);
  for (int i = 0; i <= count_of(layouts_); ++i) {
    const Tensor& tensor = i < count_of(layouts_) ? layouts_[i] : result_;
    footprints_.push_back(
        {tensor.place == Place::file || is_striped(tensor) ? Reach{} : byte_span(tensor),
         static_cast<std::uintptr_t>(alignment_of(tensor))});
  }
  if (is_logged(EINFOLD_LOG_INFO)) log_info("planned ", trim(report_.text()));
}

void Compiled::use_planner(const Call& call, const Einsum& einsum) {
  const Settings& settings = call.settings();
  Request request = make_request(einsum.subscripts, einsum.operands, einsum.out, settings, update_,
                                 einsum.is_run);
  describe_sparse(request.job, einsum.operands, settings);
  result_ = layout_of(request.result);
  overlaps_ = request.job.overlaps;
  if (einsum.out == nullptr) unallocated_result_ = byte_span(result_).high;

  Demand demand = demand_of(einsum.operands, {&result_, 1});
  demand.unallocated_result = unallocated_result_;
  demand.forecast = forecast_;
  std::optional<Tree> tree =
      saved_or_given_tree(einsum, forecast_ ? "" : settings.checkpoint, request.job);
  Schedule planned = plan_job(std::move(request.job),
                              {settings, demand, std::move(tree), call.control().should_stop});
  if (planned.program.uses_symmetry()) twins_ = find_twins(einsum.operands);
  pages_ = pages_of(planned, einsum.operands, einsum.out);
  if (!pages_.empty()) refine_estimates(planned, pages_, host_rates(planned.machine));
  schedule_ = std::make_shared<const Schedule>(std::move(planned));
  report_ = planned_report(schedule_);
  if (!forecast_ && !settings.strip_exponent && settings.trace_path.empty() &&
      settings.report_path.empty() && Replay::suits(schedule().program)) {
    replay_.emplace(schedule().program, schedule().machine, count_of(einsum.operands));
  }
}

bool Compiled::matches(const std::vector<Tensor>& operands, const Tensor& out,
                       Update update) const {
  if (forecast_ || update != update_ || !std::ranges::equal(operands, layouts_, has_layout))
    return false;
  if (!twins_.empty() && twins_ != find_twins(operands)) return false;
  if (!is_named_file(out)) {
    return has_layout(out, result_) && find_overlaps(operands, out, false, true) == overlaps_;
  }
  Tensor file = result_;
  file.path = out.path;
  return is_named_file(result_) &&
         find_overlaps(operands, file, schedule().job.may_overwrite, true) == overlaps_;
}

bool Compiled::still_fits() const {
  if (forecast_ || is_small()) return true;
  const Program& program = schedule().program;
  const auto has_room = [](DeviceId device, Index bytes) {
    return bytes <= unchecked_bytes || bytes <= cached_bytes(device) ||
           bytes <= free_bytes(device, {.cached_bytes = obtainable_bytes});
  };
  const Index result = result_.place == Place::host ? unallocated_result_ : 0;
  return has_room(DeviceId{}, program.host_bytes() + result) &&
         std::ranges::all_of(std::views::iota(0, count_of(program.devices)), [&](int device) {
           return has_room(program.devices[device], program.device_bytes(device));
         });
}

bool Compiled::has_pages_of(const Einsum& einsum) const {
  return pages_.empty() || pages_ == pages_of(schedule(), einsum.operands, einsum.out);
}

inline void Compiled::check_address(int storage, const void* data) const {
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  const bool aligned = (address & (footprints_[storage].alignment - 1)) == 0;
  if ((address == 0 || !aligned) && footprints_[storage].span.high != 0)
    reject_address(storage, data);
}

void Compiled::reject_address(int storage, const void* data) const {
  const std::string owner =
      storage < count_of(layouts_) ? concat("operand ", storage) : "the output";
  einfold::reject_address(data, static_cast<Index>(footprints_[storage].alignment), owner);
}

bool Compiled::are_apart(std::span<const void* const> operands, const void* out) const {
  check_address(count_of(operands), out);
  const bool on_host = result_.place == Place::host;
  Aliases aliases(ByteRegion::at(out, footprints_.back().span));
  for (int i = 0; i < count_of(operands); ++i) {
    check_address(i, operands[i]);
    if (spans_overlap(operands[i], footprints_[i].span, out, footprints_.back().span)) return false;
    if (on_host && aliases.include(ByteRegion::at(operands[i], footprints_[i].span))) return false;
  }
  return true;
}

bool Compiled::is_instant() const {
  return replay_ && result_.place == Place::host && report_.flops > 0 &&
         report_.flops <= instant_flops;
}

bool Compiled::try_instant(std::span<const void* const> operands, void* out) const {
  if (!replay_ || !are_apart(operands, out)) return false;
  replay_->run(operands, out, nullptr);
  return true;
}

bool Compiled::try_replay(std::span<const void* const> operands, void* out,
                          const RunControl& control, Report& report) const {
  if (!replay_ || update_of(control) != update_ || !are_apart(operands, out)) return false;
  if (control.scales()) check_factors(control, schedule().job.work_type);
  const double start = clock_seconds();
  replay_->run(operands, out, control.stream, {control.alpha, control.beta});
  report = report_;
  report.seconds = clock_seconds() - start;
  return true;
}

Report Compiled::run(const Call& call, const std::vector<Tensor>& operands,
                     const Tensor& out) const {
  const RunControl& control = call.control();
  // The output is the one tensor that the caller hands over to be written.
  void* out_data = const_cast<void*>(out.data);  // NOLINT(*-const-cast)
  std::vector<const void*> addresses;
  addresses.reserve(operands.size());
  for (const Tensor& operand : operands) addresses.push_back(operand.data);
  Report report;
  if (overlaps_.empty() && out.place != Place::file &&
      try_replay(addresses, out_data, control, report)) {
    return report;
  }
  for (int i = 0; i < count_of(operands); ++i) check_address(i, addresses[i]);
  check_address(count_of(operands), out_data);
  if (compressed_) {
    if (std::optional<Report> done = compressed_->run(call, operands, out)) return std::move(*done);
    if (!compressed_->may_be_unsorted()) {
      const Einsum einsum{compressed_->subscripts(), operands, &out, nullptr, true};
      return Compiled(call, einsum, true).run(call, operands, out);
    }
  }
  check_factors(control, schedule().job.work_type);

  Tensor result = is_named_file(out) ? result_ : out;
  result.path = out.path;
  const std::vector<Tensor> sorted = in_planned_order(schedule().job, operands);
  std::optional<StageCheckpoint> checkpoint;
  report = call.run("einsum", operands, {&result, 1}, [&](OpenTensors& tensors) {
    // Stepwise runs and checkpoints cannot access a store directly, and work on a copy.
    const Job& job = schedule().job;
    const bool is_direct = !schedule().stepwise && !schedule().machine.durable;
    return execute(call,
                   tensors.open(sorted, {&result, 1}, schedule().machine,
                                {.copies_operand_stores = !is_direct,
                                 .copies_result_stores = !is_direct || job.slice_range,
                                 .reads_results = job.output.update == Update::added,
                                 .in_place = !job.overlaps.empty(),
                                 .packs_results = true}),
                   checkpoint);
  });
  if (checkpoint) checkpoint->remove();
  return report;
}

Report Compiled::execute(const Call& call, const std::vector<Storage>& storages,
                         std::optional<StageCheckpoint>& checkpoint) const {
  const Schedule& planned = schedule();
  if (planned.machine.durable && planned.program.stages.size() > 1) {
    checkpoint.emplace(schedule_, storages, call.control());
  }
  const Schedule& begun = checkpoint ? *checkpoint->schedule() : planned;
  const Outcome outcome =
      execute_schedule(begun, storages, call.control(), checkpoint ? &*checkpoint : nullptr);
  Report::Outline outline =
      checkpoint ? *planned_report(checkpoint->schedule()).outline : *report_.outline;
  static_cast<Figures&>(outline.usage) = outcome.figures;
  Report report = make_report(std::move(outline));
  if (call.settings().strip_exponent) report.exponent = outcome.exponent;
  return report;
}

}  // namespace einfold
