#include "decompose/steps.h"

#include "contract/contraction.h"
#include "linalg/call/factorize.h"
#include "machine/node_share.h"

namespace einfold::splitting {
namespace {

// With no budget given, asking the system what is free would cost more than a job of this size.
constexpr Index unchecked_bytes = 16 * MiB;

Index resting_part_of(Index budget) {
  return std::clamp<Index>(budget - least_tiled_bytes, 0, budget / 2);
}

}  // namespace

Steps::Steps(const Call& call, DeviceId home, DType dtype, bool is_forecast)
    : call_(call),
      home_(home),
      dtype_(dtype),
      is_forecast_(is_forecast),
      options_(call.settings().options),
      shares_{Share{home, unchecked_bytes}, Share{{}, unchecked_bytes}} {
  options_.set("dtype", name_of(dtype));
  // Ranks divide their nodes together, so they cannot wait until one of them needs to know.
  if (settings().has_budget() || call.group()) find_budgets();
}

void Steps::find_budgets() {
  Demand demand{.small = true, .forecast = is_forecast_, .cached_bytes = cached_bytes};
  if (!home_.is_cpu()) demand.operand_gpu = home_;
  const bool shares_node =
      call_.group() && call_.group()->size() > 1 && settings().forecast_ranks == 0;
  local_ = shares_node ? with_node_share(settings(), *call_.group(), demand) : settings();
  machine_ = discover_machine(*local_, demand);
  shares_[0].resting = resting_part_of(machine_.usable_device_bytes());
  shares_[1].resting = resting_part_of(machine_.host_budget);
}

Tensor Steps::describe(const Shape& shape, bool column_major) const {
  checked_volume(shape, size_of(dtype_), "a factor");
  Tensor tensor{nullptr, dtype_, shape, c_order_strides(shape), home_.place, home_.ordinal};
  if (column_major) {
    tensor.strides = c_order_strides(Shape(shape.rbegin(), shape.rend()));
    std::ranges::reverse(tensor.strides);
  }
  return tensor;
}

Owned Steps::allocate(const Tensor& description) {
  const Index bytes = std::max<Index>(byte_span(description).high, 1);
  const std::span<const Share> tiers = std::span(shares_).subspan(is_on_gpu(description) ? 0 : 1);
  if (!local_ && bytes > tiers.front().unreserved()) find_budgets();
  for (const Share& share : tiers) {
    const BlockRequest request{bytes, local_ ? share.unreserved() : size_limit,
                               bytes + (bytes / 4)};
    if (auto allocation = Allocation::within(share, request, 0, is_forecast_)) {
      return {tensor_in(allocation->storage(), description), std::move(*allocation)};
    }
  }
  Owned spilled{tensor_in({.device = {Place::file}}, description)};
  if (!is_forecast_) {
    spilled.allocation = Allocation({Place::file}, bytes, scratch_folder(settings()));
    spilled.tensor = tensor_in(spilled.allocation.storage(), description);
  }
  scratch_bytes_ += bytes;
  spilled.in_scratch = {nullptr, [this, bytes](void* /*none*/) { scratch_bytes_ -= bytes; }};
  return spilled;
}

Figures Steps::held() const {
  Figures figures;
  for (const Share& share : shares_) figures.hold(share.device, *share.reserved);
  figures.hold({Place::file}, scratch_bytes_);
  return figures;
}

void Steps::run(Options options, bool is_copy, const std::function<Report(const Call&)>& step) {
  Remainder left;
  if (settings().device_memory && !machine_.is_cpu())
    left.device = machine_.device_budget - *shares_[0].reserved;
  if (settings().host_memory) left.host = machine_.host_budget - *shares_[1].reserved;
  if (is_copy && home_.is_cpu()) left.device.reset();
  const Settings& local = local_ ? *local_ : settings();
  try {
    latest_ = step(call_.nested(narrowed(std::move(options), local, left, call_.group().get())));
  } catch (const Shortage& shortage) {
    const bool of_gpu = shortage.tier == Tier::device;
    const Index held = *shares_[of_gpu ? 0 : 1].reserved * sharers_of(local, shortage.tier);
    if (shortage.needed() <= least_tiled_bytes || (of_gpu && home_.is_cpu())) throw;
    const Index needed = 2 * std::min(shortage.needed(), size_limit / 2);
    throw shortage.of_whole(concat("The tensors between the steps of decompose may take as much "
                                   "again, so give the option ",
                                   needed, " bytes or more."),
                            needed, shortage.available() + held);
  }
  const Report::Outline& done = *latest_.outline;
  Usage usage = done.usage;
  usage.hold(held());
  if (is_copy) usage.devices.clear();
  total_.usage.add(usage);
  total_.ranks = done.ranks;
}

void Steps::run_einsum(const std::vector<Labelled>& operands, const Labelled& out,
                       std::vector<std::vector<Index>> path, bool is_copy) {
  Subscripts subscripts({}, out.labels);
  subscripts.path = std::move(path);
  std::vector<Tensor> tensors;
  for (const Labelled& operand : operands) {
    subscripts.inputs.push_back(operand.labels);
    tensors.push_back(operand.tensor);
  }
  Options options = options_;
  if (out.tensor.dtype != dtype_) options.set("dtype", name_of(out.tensor.dtype));
  if (is_copy) options.set("devices", home_.is_cpu() ? "cpu" : "auto");
  run(std::move(options), is_copy,
      [&](const Call& call) { return einfold::contract(call, subscripts, tensors, out.tensor); });
}

void Steps::contract(const std::vector<Labelled>& operands, const Labelled& out,
                     std::vector<std::vector<Index>> path) {
  run_einsum(operands, out, std::move(path), false);
}

void Steps::copy(const std::vector<Labelled>& operands, const Labelled& out) {
  run_einsum(operands, out, {}, true);
}

std::vector<Tensor> Steps::describe_factors(linalg::Operation operation,
                                            const Tensor& matrix) const {
  Tensor at_home = describe(matrix.shape);
  at_home.strides = matrix.strides;
  return linalg::describe(call_.nested(resolve_settings(options_)), {operation}, {at_home});
}

void Steps::factor(linalg::Operation operation, const Tensor& matrix,
                   const std::vector<Tensor>& results) {
  run(options_, false, [&](const Call& call) {
    return is_forecast_ ? linalg::estimate(call, {operation}, {matrix}, {})
                        : linalg::factorize(call, {operation}, {matrix}, results);
  });
}

std::vector<Owned> Steps::factor(linalg::Operation operation, const Tensor& matrix) {
  std::vector<Tensor> results = describe_factors(operation, matrix);
  // The host decides what to do with singular values.
  if (operation == linalg::Operation::svd)
    results[1] = {nullptr, results[1].dtype, results[1].shape};
  std::vector<Owned> owned;
  for (Tensor& result : results) result = owned.emplace_back(allocate(result)).tensor;
  factor(operation, matrix, results);
  return owned;
}

void Steps::keep_path() {
  total_.ssa_path = latest_.outline->ssa_path;
  total_.sliced = latest_.outline->sliced;
}

Report Steps::report(std::string title) {
  total_.title = std::move(title);
  total_.budgets = local_ ? Budgets::of(machine_) : Budgets{};
  return make_report(total_);
}

}  // namespace einfold::splitting
