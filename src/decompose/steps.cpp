#include "decompose/steps.h"

#include <bit>

#include "base/dense.h"
#include "contract/contraction.h"
#include "contract/schedule/cost.h"
#include "linalg/call/at_once.h"
#include "linalg/call/factorize.h"
#include "machine/node_share.h"
#include "machine/recent_machine.h"
#include "store/sparse/sparse_array.h"

namespace einfold::splitting {
namespace {

// With no budget given, asking the system what is free would cost more than a job of this size.
// A GPU may be asked for more, since it refuses what it lacks, where Linux would kill the process.
constexpr Index unchecked_bytes = 16 * MiB;
constexpr Index unchecked_gpu_bytes = 4 * unchecked_bytes;

Demand small_demand(DeviceId home, bool is_forecast) {
  Demand demand{.small = true, .forecast = is_forecast, .cached_bytes = cached_bytes};
  if (!home.is_cpu()) demand.operand_gpu = home;
  return demand;
}

Index resting_part_of(Index budget) {
  return std::clamp<Index>(budget - least_tiled_bytes, 0, budget / 2);
}

}  // namespace

void Release::operator()(Allocation* allocation) const {
  const std::unique_ptr<Allocation> freed(allocation);
  steps->scratch_bytes_ -= scratch_bytes;
  try {
    if (allocation->storage().device.place >= Place::cuda) steps->wait();
  } catch (const std::exception&) {
    return;  // The device has failed, which its next use will report.
  }
}

Steps::Steps(const Call& call, DeviceId home, DType dtype, bool is_forecast)
    : call_(call),
      home_(home),
      dtype_(dtype),
      is_forecast_(is_forecast),
      shares_{Share{home, unchecked_gpu_bytes}, Share{{}, unchecked_bytes}} {
  // Ranks divide their nodes together, so they cannot wait until one of them needs to know.
  if (settings().has_budget() || call.group()) find_budgets();
}

void Steps::find_budgets() {
  const Demand demand = small_demand(home_, is_forecast_);
  const bool shares_node =
      call_.group() && call_.group()->size() > 1 && settings().forecast_ranks == 0;
  local_ = shares_node ? with_node_share(settings(), *call_.group(), demand) : settings();
  machine_ = discover_machine(*local_, demand);
  shares_[0].resting = resting_part_of(machine_.usable_device_bytes());
  shares_[1].resting = resting_part_of(machine_.host_budget);
}

void Steps::count_sparse(std::span<const Tensor> operands) {
  for (const Tensor& operand : operands) {
    if (const SparseArray* sparse = storage_of(operand).sparse)
      *shares_[1].reserved += sparse->host_bytes();
  }
}

Tensor Steps::describe(const Shape& shape, bool column_major) const {
  checked_volume(shape, size_of(dtype_), "a factor");
  Tensor tensor{nullptr, dtype_, shape, c_order_strides(shape), home_.place, home_.ordinal};
  Index stride = 1;
  for (size_t axis = 0; column_major && axis < shape.size(); ++axis)
    tensor.strides[axis] = std::exchange(stride, stride * std::max<Index>(shape[axis], 1));
  return tensor;
}

Owned Steps::allocate(Tensor description) {
  const Index bytes = std::max<Index>(byte_span(description).high, 1);
  const std::span<const Share> tiers = std::span(shares_).subspan(is_on_gpu(description) ? 0 : 1);
  const auto owned = [&](Allocation allocation, const Storage& storage, Index in_scratch) {
    Owned made{tensor_in(storage, std::move(description)),
               {new Allocation(std::move(allocation)), {this, in_scratch}}};
    scratch_bytes_ += in_scratch;
    return made;
  };
  if (!local_ && bytes > tiers.front().unreserved()) find_budgets();
  for (const Share& share : tiers) {
    // Allocating on a GPU takes as long as a small SVD, so bonds that vary share a few sizes.
    const bool rounds = !share.device.is_cpu() && !local_ && 2 * bytes <= share.unreserved();
    const Index taken =
        rounds ? static_cast<Index>(std::bit_ceil(static_cast<size_t>(bytes))) : bytes;
    const BlockRequest request{taken, local_ ? share.unreserved() : size_limit,
                               rounds ? 2 * taken : bytes + (bytes / 4)};
    if (auto allocation = Allocation::within(share, request, 0, is_forecast_)) {
      const Storage storage = allocation->storage();
      return owned(std::move(*allocation), storage, 0);
    }
  }
  if (is_forecast_) return owned({}, {.device = {Place::file}}, bytes);
  Allocation spilled({Place::file}, bytes, scratch_folder(settings()));
  const Storage storage = spilled.storage();
  return owned(std::move(spilled), storage, bytes);
}

Owned Steps::vector_of(std::span<const double> values, DType dtype) {
  const Index length = std::ssize(values);
  const DeviceId where = takes_shortcuts() ? home_ : DeviceId{};
  Owned owned = allocate({nullptr, dtype, {length}, {1}, where.place, where.ordinal});
  if (length == 0) return owned;
  // NOLINTNEXTLINE(*-const-cast): they are only read
  auto* source = reinterpret_cast<std::byte*>(const_cast<double*>(values.data()));
  if (!is_on_gpu(owned.tensor)) {
    owned.elements_as(DType::float64).write(0, length, source);
    return owned;
  }
  const Index bytes = length * size_of(dtype);
  const StagingShape staging = staging_for(bytes, unchecked_bytes / 4, 1, 1);
  in_stream([&](QueueSet& queues, const Queue& queue) {
    Stager& stager = queues.stager(Direction::load);
    stager.reshape(staging, settings().warn_on_pin_failure);
    stager.load({{source}, 0, DType::float64, dtype, {{length, 1, 0, 1}}},
                {owned.allocation->storage().memory, size_of(dtype)}, queue);
  });
  Usage usage{{.bytes_to_device = static_cast<double>(bytes)}};
  usage.hold(DeviceId{}, staging.bytes());
  count(std::move(usage));
  return owned;
}

Figures Steps::held() const {
  Figures figures;
  for (const Share& share : shares_) figures.hold(share.device, *share.reserved);
  figures.hold({Place::file}, scratch_bytes_);
  return figures;
}

void Steps::count(Usage usage) {
  usage.hold(held());
  total_.usage.add(usage);
}

bool Steps::takes_shortcuts() const {
  return !is_forecast_ && !call_.group() && settings().trace_path.empty() &&
         shares_[1].resting >= unchecked_bytes &&
         (home_.is_cpu() || shares_[0].resting >= unchecked_bytes);
}

const Machine& Steps::small_machine() {
  if (local_) return machine_;
  if (!small_machine_) small_machine_ = recent_machine(settings(), small_demand(home_, false));
  return *small_machine_;
}

template <class Work>
void Steps::in_stream(const Work& work) {
  void* stream = home_.is_cpu() ? nullptr : call_.control().stream;
  const QueueLease queues = lease_queues(home_);
  const Queue& queue = queues->queue(QueueKind::compute);
  queues->bind(stream);
  is_running_ = stream != nullptr;
  try {
    work(*queues, queue);
    if (stream == nullptr) queue.synchronize();
  } catch (...) {
    queues->drain();
    throw;
  }
}

void Steps::wait() {
  if (std::exchange(is_running_, false))
    await_stream(std::array{Storage{.device = home_}}, call_.control().stream);
}

std::shared_ptr<const Settings> Steps::settings_for(std::optional<DType> dtype,
                                                    bool is_copy) const {
  if (!dtype && !is_copy && !local_) return call_.shared_settings();
  Options options = settings().options;
  if (dtype) options.set("dtype", name_of(*dtype));
  if (is_copy) options.set("devices", home_.is_cpu() ? "cpu" : "auto");
  Remainder left;
  if (settings().device_memory && !machine_.is_cpu())
    left.device = machine_.device_budget - *shares_[0].reserved;
  if (settings().host_memory) left.host = machine_.host_budget - *shares_[1].reserved;
  if (is_copy && home_.is_cpu()) left.device.reset();
  return narrowed(std::move(options), local_ ? *local_ : settings(), left, call_.group().get());
}

void Steps::run(const Call& call, bool is_copy, const std::function<Report(const Call&)>& step) {
  const Settings& local = local_ ? *local_ : settings();
  try {
    latest_ = step(call);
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
  if (is_copy) usage.devices.clear();
  count(std::move(usage));
  total_.ranks = done.ranks;
}

Call Steps::step_call(std::span<const Tensor> operands, std::span<const Tensor> results,
                      DType dtype, bool is_copy) {
  bool needs_dtype = settings().dtype.value_or(dtype) != dtype || call_.group();
  for (const Tensor& operand : operands) needs_dtype |= operand.dtype != dtype;
  // The stream belongs to the home, and a step that has no tensor there would not wait for it.
  const auto is_elsewhere = [&](const Tensor& tensor) {
    return is_on_gpu(tensor) && !is_at_home(tensor);
  };
  const bool joins_stream =
      takes_shortcuts() && !home_.is_cpu() &&
      std::ranges::all_of(operands, [&](const Tensor& tensor) { return is_at_home(tensor); }) &&
      std::ranges::none_of(results, is_elsewhere);
  void* stream = joins_stream ? call_.control().stream : nullptr;
  if (stream == nullptr) wait();
  is_running_ = stream != nullptr;
  return call_.nested(settings_for(needs_dtype ? std::optional(dtype) : std::nullopt, is_copy),
                      stream);
}

void Steps::run_einsum(std::vector<Labelled> operands, const Labelled& out,
                       std::vector<std::vector<Index>> path, bool is_copy) {
  Subscripts subscripts({}, out.labels);
  subscripts.path = std::move(path);
  std::vector<Tensor> tensors;
  tensors.reserve(operands.size());
  subscripts.inputs.reserve(operands.size());
  for (Labelled& operand : operands) {
    subscripts.inputs.push_back(std::move(operand.labels));
    tensors.push_back(std::move(operand.tensor));
  }
  run(step_call(tensors, {&out.tensor, 1}, out.tensor.dtype, is_copy), is_copy,
      [&](const Call& call) { return einfold::contract(call, subscripts, tensors, out.tensor); });
}

void Steps::contract(std::vector<Labelled> operands, const Labelled& out,
                     std::vector<std::vector<Index>> path) {
  run_einsum(std::move(operands), out, std::move(path), false);
}

// One kernel, where an einsum would plan for longer than that takes.
bool Steps::copy_at_once(const std::vector<Labelled>& operands, const Labelled& out) {
  const DType dtype = out.tensor.dtype;
  const Index bytes = checked_volume(out.tensor.shape, size_of(dtype), "a factor");
  const auto is_plain = [&](const Labelled& each) {
    return is_at_home(each.tensor) && each.tensor.dtype == dtype && !each.tensor.conjugated;
  };
  if (!takes_shortcuts() || bytes == 0 || bytes > negligible_bytes || !is_plain(out) ||
      !std::ranges::all_of(operands, is_plain)) {
    return false;
  }
  check_data(operands.front().tensor, "operand 0");
  check_data(out.tensor, "the output");
  const bool scales = operands.size() == 2;
  Axes axes(out.labels.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Index label = out.labels[i];
    axes[i] = {out.tensor.shape[i], operands.front().stride(label),
               scales ? operands.back().stride(label) : 0, out.stride(label)};
  }
  const KernelSpec spec{scales ? EINFOLD_PRODUCT : EINFOLD_CONVERT,
                        dtype,
                        dtype,
                        simplify(axes),
                        0,
                        small_machine().threads};
  // NOLINTNEXTLINE(*-const-cast): the output is there to be written
  void* target = const_cast<void*>(out.tensor.data);
  in_stream([&](QueueSet& queues, const Queue& queue) {
    queue.launch(Kernel(queues.device(), spec),
                 {operands.front().tensor.data, scales ? operands.back().tensor.data : nullptr,
                  target, nullptr, 0});
  });
  const double flops =
      static_cast<double>(volume_of(axes)) * flops_per_position(spec.operation, dtype);
  const double seconds =
      small_machine().rates.step_seconds(flops, 2 * static_cast<double>(bytes), dtype);
  count({{.flops = flops, .estimated_seconds = seconds}});
  return true;
}

void Steps::copy(std::vector<Labelled> operands, const Labelled& out) {
  if (!copy_at_once(operands, out)) run_einsum(std::move(operands), out, {}, true);
}

// As LAPACK leaves them. A wide matrix's SVD is that of its transpose.
std::vector<Tensor> Steps::describe_factors(const linalg::Problem& problem,
                                            const Shape& shape) const {
  const bool is_svd = problem.operation == linalg::Operation::svd;
  const bool by_columns = !is_svd || shape[0] >= shape[1];
  const Index extent = std::min(shape[0], shape[1]);
  const Index vectors = problem.subset ? problem.subset->second + 1 : extent;
  std::vector<Tensor> factors;
  factors.reserve(3);
  factors.push_back(describe({shape[0], vectors}, by_columns));
  if (is_svd) factors.emplace_back(describe({extent})).dtype = real_type_of(dtype_);
  factors.push_back(describe({vectors, shape[1]}, by_columns));
  return factors;
}

void Steps::factor(const linalg::Problem& problem, const Tensor& matrix,
                   const std::vector<Tensor>& results) {
  if (takes_shortcuts() && home_.is_cpu() && !problem.subset) {
    if (auto usage = linalg::factor_at_once(problem.operation, matrix, results, small_machine()))
      return count(std::move(*usage));
  }
  run(step_call({&matrix, 1}, results, dtype_, false), false, [&](const Call& call) {
    return is_forecast_ ? linalg::estimate(call, problem, {matrix}, {})
                        : linalg::factorize(call, problem, {matrix}, results);
  });
  is_running_ = false;  // a factorization waits for its results
}

std::vector<Owned> Steps::factor(const linalg::Problem& problem, const Tensor& matrix) {
  std::vector<Tensor> results = describe_factors(problem, matrix.shape);
  // The host decides what to do with singular values.
  if (problem.operation == linalg::Operation::svd)
    std::tie(results[1].place, results[1].device) = std::pair(Place::host, 0);
  std::vector<Owned> owned;
  owned.reserve(results.size());
  for (Tensor& result : results) result = owned.emplace_back(allocate(std::move(result))).tensor;
  factor(problem, matrix, results);
  return owned;
}

void Steps::keep_path() {
  total_.ssa_path = latest_.outline->ssa_path;
  total_.sliced = latest_.outline->sliced;
}

Report Steps::report(std::string title) {
  total_.title = std::move(title);
  total_.budgets = local_ ? Budgets::of(machine_) : Budgets{};
  return make_report(std::move(total_));
}

}  // namespace einfold::splitting
