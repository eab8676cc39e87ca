#include "contract/compiled.h"

#include <algorithm>

#include "base/errors.h"
#include "base/log.h"
#include "contract/checkpoint/checkpoint.h"
#include "contract/run/executor.h"
#include "contract/run/rescaling.h"
#include "contract/schedule/planner.h"
#include "runtime/call_trace.h"
#include "runtime/open_tensors.h"
#include "runtime/queues.h"
#include "runtime/side_files.h"

namespace einfold {
namespace {

using Clock = std::chrono::steady_clock;

// Needs below this are assumed to be met, since asking the system would cost more than the job.
constexpr Index unchecked_bytes = 64 * MiB;

constexpr double instant_flops = 1e5;

std::optional<Tree> given_tree(const Call& call, const std::string& checkpoint, Job& job) {
  if (const auto found = checkpoint.empty() ? std::nullopt : find_checkpoint(checkpoint, job)) {
    job.keeps_slices = found->state.keeps_slices;
    job.choices = found->state.choices;
    return found->state.tree;
  }
  if (call.earlier != nullptr) {
    job.keeps_slices = call.earlier->job.keeps_slices;
    return call.earlier->tree;
  }
  if (call.subscripts.path.empty()) return std::nullopt;
  return tree_from_path(count_of(job.operands), call.subscripts.path);
}

// A dimension of extent 1 has no meaningful stride.
bool same_layout(const Tensor& given, const Tensor& planned) {
  if (given.dtype != planned.dtype || location_of(given) != location_of(planned) ||
      given.shape != planned.shape || given.conjugated != planned.conjugated) {
    return false;
  }
  if (!given.strides.empty() && given.strides.size() != given.shape.size()) return false;
  Index dense = 1;
  for (int axis = count_of(given.shape) - 1; axis >= 0; --axis) {
    const Index stride = given.strides.empty() ? dense : given.strides[axis];
    if (given.shape[axis] > 1 && stride != planned.strides[axis]) return false;
    dense *= std::max<Index>(given.shape[axis], 1);
  }
  return true;
}

}  // namespace

Compiled::Compiled(const Call& call)
    : subscripts_(call.subscripts),
      options_(call.options),
      settings_(resolve_settings(call.options)),
      forecast_(std::ranges::any_of(call.operands, is_description)) {
  const TraceSpan span("plan", "plan");
  Request request = make_request(call.subscripts, call.operands, call.out, settings_, call.update);
  result_ = std::move(request.result);
  for (const Tensor& operand : call.operands) {
    layouts_.push_back({nullptr, operand.dtype, operand.shape, strides_of(operand), operand.place,
                        operand.device});
    layouts_.back().conjugated = operand.conjugated;
  }
  for (int i = 0; i <= count_of(layouts_); ++i) {
    const Tensor& tensor = i < count_of(layouts_) ? layouts_[i] : result_;
    spans_.push_back(tensor.place == Place::file ? Reach{} : byte_span(tensor));
    alignments_.push_back(alignment_of(tensor));
  }
  if (call.out == nullptr) unallocated_result_ = spans_.back().high;

  const Demand demand{
      .unallocated_result = unallocated_result_, .forecast = forecast_, .kept_bytes = kept_bytes};
  std::optional<Tree> tree = given_tree(call, forecast_ ? "" : settings_.checkpoint, request.job);
  report_ = planned_report(std::make_shared<const Schedule>(
      plan_job(std::move(request.job), {settings_, demand, std::move(tree), call.should_stop})));
  if (is_logged(EINFOLD_LOG_INFO)) log_info("planned ", trim(report_.text()));
  if (!forecast_ && !settings_.strip_exponent && settings_.trace_path.empty() &&
      Replay::suits(outline().program)) {
    replay_.emplace(outline().program, outline().machine, count_of(layouts_));
  }
}

bool Compiled::matches(const std::vector<Tensor>& operands, const Tensor& out,
                       Update update) const {
  if (forecast_ || update != outline().job.output.update ||
      !std::ranges::equal(operands, layouts_, same_layout))
    return false;
  if (out.place != Place::file) {
    return same_layout(out, result_) &&
           find_overlaps(operands, out, false) == outline().job.overlaps;
  }
  Tensor file = result_;
  file.path = out.path;
  return result_.place == Place::file &&
         find_overlaps(operands, file, settings_.overwrite) == outline().job.overlaps;
}

bool Compiled::still_fits() const {
  if (forecast_) return true;
  const Program& program = outline().program;
  const auto has_room = [](DeviceId device, Index bytes) {
    return bytes <= unchecked_bytes || bytes <= kept_bytes(device) ||
           bytes <= free_bytes(device, {.kept_bytes = kept_bytes});
  };
  const Index result = result_.place == Place::host ? unallocated_result_ : 0;
  return has_room(DeviceId{}, program.host_bytes() + result) &&
         std::ranges::all_of(program.devices, [&](DeviceId device) {
           return has_room(device, program.device_bytes());
         });
}

inline void Compiled::check_address(int storage, const void* data) const {
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  const bool aligned = (address & (alignments_[storage] - 1)) == 0;
  if ((address == 0 || !aligned) && spans_[storage].high != 0) reject_address(storage, data);
}

void Compiled::reject_address(int storage, const void* data) const {
  const std::string owner =
      storage < count_of(layouts_) ? concat("operand ", storage) : "the output";
  einfold::reject_address(data, static_cast<Index>(alignments_[storage]), owner);
}

void Compiled::finish(Report& report, Clock::time_point start) const {
  if (!report.outline) report.outline = report_.outline;
  report.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  if (!settings_.report_path.empty()) write_text_file(settings_.report_path, report.json() + "\n");
}

bool Compiled::are_apart(std::span<const void* const> operands, const void* out) const {
  for (int i = 0; i < count_of(operands); ++i) {
    check_address(i, operands[i]);
    if (spans_overlap(operands[i], spans_[i], out, spans_.back())) return false;
  }
  check_address(count_of(operands), out);
  return true;
}

bool Compiled::is_instant() const {
  return replay_ && outline().program.on_cpu() && report_.flops > 0 &&
         report_.flops <= instant_flops && settings_.report_path.empty();
}

bool Compiled::try_instant(std::span<const void* const> operands, void* out) const {
  if (!replay_ || !are_apart(operands, out)) return false;
  replay_->run(operands, out, nullptr);
  return true;
}

bool Compiled::try_replay(std::span<const void* const> operands, void* out,
                          const RunControl& control, Report& report) const {
  const Job& job = outline().job;
  if (!replay_ || update_of(control) != job.output.update || !are_apart(operands, out))
    return false;
  if (control.scales()) check_factors(control, job.work_type);
  const Clock::time_point start = Clock::now();
  replay_->run(operands, out, control.stream, {control.alpha, control.beta});
  report = report_;
  finish(report, start);
  return true;
}

Report Compiled::run(const std::vector<Tensor>& operands, const Tensor& out,
                     const RunControl& control) const {
  // The output is the one tensor that the caller hands over to be written.
  void* out_data = const_cast<void*>(out.data);  // NOLINT(*-const-cast)
  std::vector<const void*> addresses;
  addresses.reserve(operands.size());
  for (const Tensor& operand : operands) addresses.push_back(operand.data);
  Report report;
  if (outline().job.overlaps.empty() && out.place != Place::file &&
      try_replay(addresses, out_data, control, report)) {
    return report;
  }
  for (int i = 0; i < count_of(operands); ++i) check_address(i, addresses[i]);
  check_address(count_of(operands), out_data);
  check_factors(control, outline().job.work_type);

  const Clock::time_point start = Clock::now();
  check_side_files(settings_, operands, {&out, 1});
  probe_report_file(settings_);
  CallTrace trace(settings_.trace_path, "einsum");
  BoundFiles files(operands, out, result_, !outline().job.overlaps.empty(),
                   {settings_.scratch, outline().machine.host_budget, control.should_stop});
  std::optional<Checkpoint> checkpoint;
  if (outline().stepwise) {
    report = execute_rescaled(outline().job, *outline().stepwise, files.storages(), control);
  } else if (outline().machine.durable && outline().program.stages.size() > 1) {
    checkpoint.emplace(report_.outline, files.storages(), control);
    const Schedule& begun = *checkpoint->outline();
    report = execute(begun.program, begun.machine, files.storages(), control, &*checkpoint);
    report.outline = checkpoint->outline();
  } else {
    report = execute(outline().program, outline().machine, files.storages(), control);
  }
  files.prepare();
  trace.finish();
  if (settings_.strip_exponent && !report.exponent) report.exponent = 0;  // of an empty sum
  finish(report, start);
  files.commit();  // last, so that any failure leaves the older output
  if (checkpoint) checkpoint->remove();
  return report;
}

}  // namespace einfold
