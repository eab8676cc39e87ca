#include "decompose/ledger.h"

#include "base/errors.h"
#include "contract/request.h"
#include "runtime/queues.h"

namespace einfold::splitting {
namespace {

// With no budget given, asking the system what is free would cost more than such a job.
constexpr Index unchecked_bytes = 16 * MiB;

double figure(const Json& step, std::string_view key) {
  const Json* found = find_member(step, key);
  return found != nullptr && found->is_number() ? found->get<double>() : 0;
}

void add_new_names(const Json& step, std::string_view key, std::vector<std::string>& names) {
  const Json* found = find_member(step, key);
  if (found == nullptr) return;
  for (const Json& item : *found) {
    const auto name = item.get<std::string>();
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
}

}  // namespace

Ledger::Ledger(Options options, const RunControl& control, DeviceId home, DType dtype)
    : options_(std::move(options)),
      control_{.should_stop = control.should_stop},
      home_(home),
      dtype_(dtype) {
  options_.set("dtype", name_of(dtype));
  options_.set("report", "");  // the file is for the whole call's, and not for a step's
}

Tensor Ledger::describe(const Shape& shape, bool column_major) const {
  checked_volume(shape, size_of(dtype_), "a factor");
  Tensor tensor{nullptr, dtype_, shape, c_order_strides(shape), home_.place, home_.ordinal};
  if (column_major) {
    tensor.strides = c_order_strides(Shape(shape.rbegin(), shape.rend()));
    std::ranges::reverse(tensor.strides);
  }
  return tensor;
}

Owned Ledger::allocate(Tensor description) {
  const Index bytes = std::max<Index>(byte_span(description).high, 1);
  Memory memory = allocate_making_room(Device(location_of(description)), bytes);
  description.data = memory.get();
  return {std::move(memory), std::move(description)};
}

void Ledger::set_aside(double elements, linalg::Operation operation, const Tensor& matrix) {
  held_ = static_cast<Index>(
      std::min<double>(elements * static_cast<double>(size_of(dtype_)), size_limit));
  // The forecast is collective, so ranks make it whether or not each has a budget.
  const Settings settings = resolve_settings(options_);
  if (!settings.comm && (held_ == 0 || (held_ < unchecked_bytes && !settings.has_budget()))) return;
  const Report forecast =
      counting_held([&] { return linalg::dry_run({operation}, {matrix}, {}, options_); }, 0);
  const auto budget = static_cast<Index>(
      figure(parse_json(forecast.json(), "a report"), memory() + "_budget_bytes"));
  if (held_ == 0 || budget == 0) return;
  if (held_ >= budget) {
    const Index needed = held_ + budget;  // the forecast shows that the steps fit the latter
    throw BudgetError(concat("the decomposition does not fit --", memory(), "-memory ", budget,
                             ": its matrix and untruncated factors take ", held_, " bytes.\n  Use ",
                             needed, " or more."),
                      needed, budget);
  }
  options_.set(memory() + "-memory", concat(budget - held_));
}

Report Ledger::counting_held(const std::function<Report()>& step, Index withheld) const {
  try {
    return step();
  } catch (const BudgetError& error) {
    const std::string_view text = error.what();
    if (held_ == 0 || text.find(concat("fit --", memory(), "-memory")) == std::string::npos) throw;
    throw BudgetError(concat(text, "\n  Add ", held_,
                             " bytes to that, for the matrix and its untruncated factors."),
                      error.needed() + held_, error.available() + withheld);
  }
}

void Ledger::record(const std::function<Report()>& step) {
  const Report report = counting_held(step, held_);
  steps_.push_back(parse_json(report.json(), "a report"));
  is_copy_.push_back(false);
  if (report.summary) last_factorization_ = report;
}

void Ledger::run_einsum(const std::vector<Labelled>& operands, const Labelled& out,
                        std::vector<std::vector<Index>> path, Options options) {
  Subscripts subscripts({}, out.labels);
  subscripts.path = std::move(path);
  std::vector<Tensor> tensors;
  for (const Labelled& operand : operands) {
    subscripts.inputs.push_back(operand.labels);
    tensors.push_back(operand.tensor);
  }
  options.set("dtype", name_of(out.tensor.dtype));
  record([&] { return einsum(subscripts, tensors, out.tensor, options, control_); });
}

void Ledger::contract(const std::vector<Labelled>& operands, const Labelled& out,
                      std::vector<std::vector<Index>> path) {
  run_einsum(operands, out, std::move(path), options_);
}

void Ledger::copy(const std::vector<Labelled>& operands, const Labelled& out) {
  Options options = options_;
  options.set("devices", home_.is_cpu() ? "cpu" : "auto");
  run_einsum(operands, out, {}, std::move(options));
  is_copy_.back() = true;
}

std::vector<Tensor> Ledger::describe_factors(linalg::Operation operation,
                                             const Tensor& matrix) const {
  return linalg::describe_results({operation}, {matrix}, options_);
}

void Ledger::factor(linalg::Operation operation, const Tensor& matrix,
                    const std::vector<Tensor>& results) {
  record([&] { return linalg::run({operation}, {matrix}, results, options_, control_); });
}

std::vector<Owned> Ledger::factor(linalg::Operation operation, const Tensor& matrix) {
  std::vector<Tensor> results = describe_factors(operation, matrix);
  // The host decides what to do with singular values.
  if (operation == linalg::Operation::svd)
    results[1] = {nullptr, results[1].dtype, results[1].shape};
  std::vector<Owned> owned;
  for (Tensor& result : results) result = owned.emplace_back(allocate(result)).tensor;
  factor(operation, matrix, results);
  return owned;
}

void Ledger::rehearse(linalg::Operation operation, const Tensor& matrix) {
  record([&] { return linalg::dry_run({operation}, {matrix}, {}, options_); });
}

Report Ledger::report() const {
  Json members{{"operation", "decompose"}};
  for (const char* key : {"ssa_path", "sliced"}) {
    members[key] = path_step_ < 0 ? Json::array() : steps_[path_step_].at(key);
  }
  members["ranks"] = steps_.back().at("ranks");
  for (const char* key : {"methods", "devices"}) {
    std::vector<std::string> names;
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (!is_copy_[i]) add_new_names(steps_[i], key, names);
    }
    members[key] = names;
  }
  const auto total = [&](const std::string& key, bool is_peak) {
    double value = 0;
    for (const Json& step : steps_) {
      value = is_peak ? std::max(value, figure(step, key)) : value + figure(step, key);
    }
    if (key == concat("peak_", memory(), "_bytes")) value += static_cast<double>(held_);
    members[key] = value;
    return value;
  };
  Report report;
  report.flops = total("flops", false);
  report.bytes_to_device = total("bytes_to_device", false);
  report.bytes_from_device = total("bytes_from_device", false);
  if (last_factorization_.seconds) report.seconds = total("seconds", false);
  report.peak_device_bytes = total("peak_device_bytes", true);
  report.peak_host_bytes = total("peak_host_bytes", true);
  total("scratch_bytes", true);
  report.summary = std::make_shared<const Report::Summary>(Report::Summary{
      format_json(members), concat(trim(last_factorization_.text()), "\nalso            ", held_,
                                   " bytes of ", memory(), " memory between the steps\n")});
  return report;
}

}  // namespace einfold::splitting
