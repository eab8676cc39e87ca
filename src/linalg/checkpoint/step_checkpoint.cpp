#include "linalg/checkpoint/step_checkpoint.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "base/errors.h"
#include "base/log.h"
#include "base/trace.h"
#include "contract/checkpoint/checkpoint.h"
#include "contract/checkpoint/digest.h"
#include "device/plugins.h"

namespace einfold::linalg {
namespace {

// A budget that is a share of the free memory differs a little from run to run.
constexpr double slack_of_shares = 1.05;

// A smaller save takes mostly the time of its flushes.
constexpr Index bytes_to_time_a_disk = 16 * MiB;

// An entry of the journal begins with the trace, padded to this length.
constexpr size_t trace_length = 16;

std::string digest_of_call(const Task& task) {
  const Problem& problem = task.problem;
  const auto [first, last] = problem.subset.value_or(std::pair<Index, Index>{-1, -1});
  std::string text =
      concat(task.title(), " ", static_cast<int>(problem.operation), problem.upper, problem.full,
             problem.unit_diagonal, static_cast<int>(problem.transpose), " ", first, " ", last, " ",
             problem.rcond ? format_number(*problem.rcond, 17) : "");
  for (const auto* roles : {&task.operands, &task.results}) {
    for (const auto& [name, core_ndim, tensor] : *roles) {
      text += concat(" ", name, name_of(tensor.dtype), tensor.conjugated, join(tensor.shape, ","),
                     " ", join(tensor.strides, ","), " ", join(tensor.origin, ","));
    }
  }
  return digest_of_text(text);
}

std::string bytes_of_variable(const TensorView& view) {
  const StoredTile tile = in_storage_order(view);
  std::string bytes(tile.elements() * size_of(view.dtype), '\0');
  tile.read(0, tile.elements(), reinterpret_cast<std::byte*>(bytes.data()));
  return bytes;
}

std::string padded(std::string trace) {
  trace.resize(trace_length, ' ');
  return trace;
}

}  // namespace

TensorView view_of(const Matrix& matrix) {
  return {Box::whole({matrix.rows(), matrix.columns(), matrix.members()}), matrix.storage,
          matrix.dtype, Shape(matrix.strides.begin(), matrix.strides.end())};
}

StepCheckpoint::StepCheckpoint(const Settings& settings, Group* group)
    : group_(group != nullptr ? *group : alone_),
      folder_(settings.checkpoint),
      settings_(settings),
      data_(lock_data_file(folder_, path("data"))),
      journal_(lock_data_file(folder_, path("journal"))) {}

StepCheckpoint::~StepCheckpoint() {
  if (is_over_ && group_.rank() == 0) unlink(state_path().c_str());
  unlink(path("next").c_str());
  const bool has_state = !is_over_ && access(state_path().c_str(), F_OK) == 0;
  for (const File* file : {&journal_, &data_}) {
    if (!has_state || lseek(file->descriptor(), 0, SEEK_END) == 0) unlink(file->name().c_str());
  }
}

std::string StepCheckpoint::path(std::string_view suffix) const {
  return concat(folder_, "/einfold.steps.", group_.rank(), ".", suffix);
}

void StepCheckpoint::read_state() {
  std::string text;
  if (group_.rank() == 0 && access(state_path().c_str(), F_OK) == 0) {
    const File file = File::open(state_path());
    text.resize(std::max<Index>(file.size(), 1));  // an empty file is damaged too
    file.read(text.data(), file.size(), 0);
  }
  text = group_.broadcast_text(std::move(text), 0);
  if (text.empty()) return;
  auto [version, ranks] = parse_steps(text);
  if (version > steps_version)
    refuse(concat("has version ", version, ", and this einfold reads up to ", steps_version));
  if (ranks.empty()) return warn_of_redo("is damaged");
  if (count_of(ranks) != group_.size())
    refuse(concat("needs ", counted(count_of(ranks), "rank"), ", not ", group_.size()));
  saved_ = std::move(ranks[group_.rank()]);
}

void StepCheckpoint::adopt(const Task& task, Machine& machine) {
  read_state();
  given_ = Budgets::of(machine);
  state_.job = digest_of_call(task);
  state_.backend = backend_name(machine.devices.front().place);
  if (saved_) {
    if (saved_->job != state_.job)
      refuse("is of another call: its function, arguments, shapes, types or layouts differ");
    if (saved_->backend != state_.backend || count_of(saved_->surpluses) != machine.device_count())
      refuse(concat("needs ", counted(count_of(saved_->surpluses), saved_->backend + " device")));
    machine.threads = static_cast<int>(std::min<Index>(machine.threads, saved_->threads));
    machine.host_budget = saved_->host_budget;
    machine.device_budget = saved_->device_budget;
    if (std::ranges::max(saved_->surpluses) > 0) machine.surpluses.resize(machine.device_count());
    for (size_t i = 0; i < machine.surpluses.size(); ++i)
      machine.surpluses[i].budget = saved_->surpluses[i];
  }
  state_.threads = machine.threads;
  state_.host_budget = machine.host_budget;
  state_.device_budget = machine.device_budget;
  state_.surpluses.resize(machine.device_count());
  std::ranges::transform(machine.surpluses, state_.surpluses.begin(), &GpuSurplus::budget);
  seconds_per_byte_ = 1 / machine.rates.file_bandwidth;
}

void StepCheckpoint::check_fits(const Usage& planned) const {
  const auto check = [&](Tier tier, double peak, Index budget,
                         const std::optional<MemoryAmount>& amount) {
    const double slack = amount && amount->share == 0 ? 1 : slack_of_shares;
    if (peak <= slack * static_cast<double>(budget)) return;
    const Index least = tier == Tier::host ? state_.host_budget : state_.device_budget;
    refuse_budget(concat("the run that is saved in ", folder_), tier, budget,
                  std::max(least, static_cast<Index>(peak)),
                  concat(", or delete ", state_path(), " to start afresh."));
  };
  check(Tier::device, planned.peak_device_bytes, given_.device, settings_.device_memory);
  check(Tier::host, planned.peak_host_bytes, given_.host, settings_.host_memory);
}

void StepCheckpoint::open(const Task& task, std::span<const Storage> storages,
                          const RunControl& control) {
  const auto threads = static_cast<int>(state_.threads);
  snapshot_.emplace(data_, threads, control.should_stop);
  await_stream(storages, control.stream);
  std::string digests;
  for (size_t i = 0; i < task.operands.size(); ++i) {
    const TensorView operand = TensorView::of(task.operands[i].tensor, storages[i]);
    if (operand.box.empty()) continue;
    digests += concat(digest_of_tile(in_storage_order(operand), size_of(operand.dtype), threads,
                                     control.should_stop),
                      " ");
  }
  state_.inputs = digest_of_text(digests);
  if (saved_ && saved_->inputs != state_.inputs)
    refuse("is of other inputs: the operands' values differ");
  for (size_t i = 0; i < task.results.size(); ++i) {
    const Tensor& result = task.results[i].tensor;
    // Ranks keep only the parts of a file that they claim.
    if (group_.size() == 1 || !is_named_file(result))
      keep(TensorView::of(result, storages[task.operands.size() + i]));
  }

  const auto is_intact = [&](const SavedPiece& page) { return snapshot_->is_intact(data_, page); };
  const bool is_damaged = saved_ && (!snapshot_->is_intact(journal_, saved_->journal) ||
                                     !std::ranges::all_of(saved_->pages, is_intact));
  if (group_.largest(is_damaged ? 1 : 0) == 1) {
    warn_of_redo("has damaged data");
    saved_.reset();
  }
  if (saved_) return;
  if (group_.rank() == 0) unlink(state_path().c_str());
  std::error_code ignored;
  for (const File* file : {&journal_, &data_})
    std::filesystem::resize_file(file->name(), 0, ignored);
}

Report StepCheckpoint::remove_after(const std::function<Report()>& call) {
  try {
    Report report = call();
    is_over_ = true;
    return report;
  } catch (const Error& error) {
    is_over_ = error.status() == EINFOLD_ERROR_NUMERICAL;
    throw;
  }
}

void StepCheckpoint::begin(Session& session, std::span<const TensorView> memories) {
  session_ = &session;
  if (const char* steps = std::getenv("EINFOLD_SAVE_EVERY"))
    steps_between_saves_ = std::strtol(steps, nullptr, 10);
  for (const TensorView& memory : memories) keep(memory);
  if (const Index free = data_.free_space(); !saved_ && free < snapshot_->bytes()) {
    fail_setup("--checkpoint ", folder_, " has ", format_bytes(free), " free, but needs from ",
               format_bytes(snapshot_->bytes()),
               " to twice that.\n  Free some space there, or name another folder.");
  }
  start_ = last_save_ = clock_seconds();
}

void StepCheckpoint::end() const {
  if (saved_) refuse_steps();
}

void StepCheckpoint::keep(const TensorView& region) {
  snapshot_->add_region(region);
  add_to_trace(join(region.box.extents, ","));
}

void StepCheckpoint::add_to_trace(std::string_view bytes) {
  state_.trace = digest_of_text(state_.trace + digest_of_text(bytes));
}

void StepCheckpoint::expose(const Matrix& memory) {
  if (!memory.empty() && snapshot_->locate(view_of(memory), true))
    exposed_ = footprint_of(view_of(memory));
}

// Adds the step to the trace, and returns the driver's variables that it writes.
std::vector<TensorView> StepCheckpoint::trace(const Step& step) {
  std::vector<TensorView> variables;
  std::string text = step.what;
  for (const auto* views : {&step.read, &step.written}) {
    const bool is_written = views == &step.written;
    for (const TensorView& view : *views) {
      if (view.box.empty()) continue;
      text += concat(" ", name_of(view.dtype), join(view.box.extents, ","));
      const auto place = snapshot_->locate(view, is_written);
      if (place)
        text += concat("@", place->first, "+", place->second, "*", join(view.strides, ","));
      if (!place && is_written) {
        if (!view.where().is_cpu()) fail_internal("a checkpoint does not cover ", step.what);
        variables.push_back(view);
      }
      if (!exposed_ || !exposed_->conflicts_with(footprint_of(view))) continue;
      is_written ? exposed_.reset() : add_to_trace(bytes_of_variable(view));
    }
  }
  add_to_trace(text);
  return variables;
}

void StepCheckpoint::take(const Step& step, const std::function<void()>& work) {
  if (saved_ && state_.steps == saved_->steps) restore();
  if (!saved_ && (group_.size() == 1 || step.is_collective) &&
      group_.largest(is_due() ? 1 : 0) == 1) {
    save();
  }
  const std::vector<TensorView> variables = trace(step);
  ++state_.steps;
  saved_ ? session_->discount_work() : work();
  for (const TensorView& variable : variables) saved_ ? replay(variable) : record(variable);
}

void StepCheckpoint::record(const TensorView& variable) {
  session_->wait(footprint_of(variable));
  const std::string entry = padded(state_.trace) + bytes_of_variable(variable);
  journal_.write(entry.data(), std::ssize(entry), state_.journal.bytes);
  state_.journal.bytes += std::ssize(entry);
}

void StepCheckpoint::replay(const TensorView& variable) {
  const StoredTile tile = in_storage_order(variable);
  std::string entry(trace_length + (tile.elements() * size_of(variable.dtype)), '\0');
  if (state_.journal.bytes + std::ssize(entry) > saved_->journal.bytes) refuse_steps();
  journal_.read(entry.data(), std::ssize(entry), state_.journal.bytes);
  if (!entry.starts_with(padded(state_.trace))) refuse_steps();
  tile.write(0, tile.elements(), reinterpret_cast<const std::byte*>(&entry[trace_length]));
  state_.journal.bytes += std::ssize(entry);
}

void StepCheckpoint::restore() {
  const TraceSpan span("file", "restore a checkpoint", snapshot_->changed_bytes());
  session_->wait();
  if (state_.trace != saved_->trace || !snapshot_->restore(saved_->pages)) refuse_steps();
  if (group_.rank() == 0) log_info("resumed from ", folder_, " after ", saved_->steps, " steps");
  saved_.reset();
  saved_steps_ = state_.steps;
  start_ = last_save_ = clock_seconds();
}

bool StepCheckpoint::is_due() const {
  if (steps_between_saves_ > 0) return state_.steps >= saved_steps_ + steps_between_saves_;
  const double pause =
      seconds_per_save_ + (seconds_per_byte_ * static_cast<double>(snapshot_->changed_bytes()));
  return clock_seconds() - last_save_ >= save_interval(last_save_ - start_, pause);
}

void StepCheckpoint::save() {
  session_->wait();
  const Index bytes = snapshot_->changed_bytes();
  const TraceSpan span("file", "save a checkpoint", bytes);
  const double start = clock_seconds();
  state_.pages = snapshot_->save();
  state_.journal = snapshot_->piece_of(journal_, 0, state_.journal.bytes);
  journal_.flush();
  const std::vector<std::string> lines = group_.gather_text(line_of(state_));
  if (group_.rank() == 0) commit(format_steps(lines));
  group_.roll_call();
  snapshot_->drop_replaced();
  saved_steps_ = state_.steps;
  last_save_ = clock_seconds();
  if (bytes < bytes_to_time_a_disk) {
    seconds_per_save_ = last_save_ - start;
  } else {
    seconds_per_byte_ = (last_save_ - start) / static_cast<double>(bytes);
  }
}

// The new file has a fixed name, so that many kills leave no litter.
void StepCheckpoint::commit(const std::string& text) const {
  unlink(path("next").c_str());
  const File next = lock_data_file(folder_, path("next"));
  next.write(text.data(), std::ssize(text), 0);
  next.flush();
  if (rename(next.name().c_str(), state_path().c_str()) != 0)
    fail_setup("cannot write to --checkpoint ", folder_, ": ", system_reason(), ".");
  // Else a power cut could bring back the older state, whose pages are about to go.
  const File folder(::open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), folder_);
  if (folder.descriptor() >= 0) fsync(folder.descriptor());
}

void StepCheckpoint::refuse(std::string_view reason) const {
  fail_value("the checkpoint in ", folder_, " ", reason,
             ".\n  To start afresh, name another folder, or delete ", state_path(), ".");
}

void StepCheckpoint::refuse_steps() const {
  refuse(concat("took other steps than this run. Resume it with the same einfold, kind of machine ",
                "and function, the operands and results in the same places, and --threads ",
                saved_->threads));
}

void StepCheckpoint::warn_of_redo(std::string_view reason) const {
  if (group_.rank() != 0) return;
  warn(concat("the checkpoint in ", folder_, " ", reason, ", so all the work is done again."));
}

}  // namespace einfold::linalg
