// A state file has two lines. The first is "einfold gradient", the version, the digests of the job
// and of the inputs, and a digest of those two and the second line. The second holds numbers.
#include "contract/gradient/saved_work.h"

#include <unistd.h>

#include <fstream>
#include <sstream>

#include "base/errors.h"
#include "base/log.h"
#include "contract/checkpoint/checkpoint.h"
#include "contract/checkpoint/digest.h"
#include "store/pending_file.h"

namespace einfold::gradient {
namespace {

constexpr int saved_version = 1;

std::string digest_of_task(const Task& task) {
  const Tensor& cotangent = task.layouts.inputs.back();
  std::string text = concat(digest_of_job(task.job), " ", name_of(cotangent.dtype),
                            task.conjugates(cotangent, cotangent.conjugated) ? "*" : "");
  for (const Part& part : task.layouts.parts)
    text += concat(" ", part.input, part.conjugated ? "*" : ":", part.result);
  return digest_of_text(text);
}

// Each tensor but the last is used once, after the pair that makes it.
bool is_sound(const Nest& nest, const Expression& expression) {
  const int operands = count_of(expression.inputs);
  std::vector<bool> is_used((2 * operands) - 1);
  for (int step = 0; step < count_of(nest.tree.pairs); ++step) {
    for (const int tensor : nest.tree.pairs[step]) {
      if (tensor < 0 || tensor >= operands + step || is_used[tensor]) return false;
      is_used[tensor] = true;
    }
  }
  const std::vector<Loop>& loops = nest.tiling.loops;
  return std::ranges::all_of(loops,
                             [&](const Loop& loop) {
                               return loop.block >= 1 && loop.block < loop.extent &&
                                      std::ranges::count(loops, loop.label, &Loop::label) == 1;
                             }) &&
         nest.tiling.iterations() < size_limit;
}

}  // namespace

SavedWork::SavedWork(std::string folder, int rank, const Task& task)
    : folder_(std::move(folder)),
      rank_(rank),
      task_(task),
      data_(lock_data_file(folder_, path("data"))) {
  std::ifstream file(path("state"));
  if (!file) return;
  std::string program;
  std::string kind;
  std::string job;
  std::string digest;
  int version = 0;
  file >> program >> kind >> version >> job >> saved_inputs_ >> digest >> std::ws;
  std::getline(file, text_);
  if (version > saved_version) refuse("was written by a later version of einfold");
  if (digest != digest_of_text(job + saved_inputs_ + text_)) {
    text_.clear();
    warn_of_redo("is damaged");
  } else if (job != digest_of_task(task)) {
    refuse("is of other gradients");
  }
}

std::string SavedWork::path(std::string_view suffix) const {
  return concat(folder_, "/gradient-", rank_, ".", suffix);
}

std::optional<SavedState> SavedWork::parse(const std::string& text) const {
  const Expression& expression = task_.job.expression;
  std::istringstream numbers(text);
  SavedState state;
  state.nest.tree.pairs.resize(expression.inputs.size() - 1);
  for (auto& [left, right] : state.nest.tree.pairs) numbers >> left >> right;
  int loops = 0;
  Index max_hoisted_bytes = 0;
  numbers >> max_hoisted_bytes >> loops;
  state.nest.tiling.max_hoisted_bytes = static_cast<double>(max_hoisted_bytes);
  for (Loop loop{}; loops > 0 && numbers >> loop.label >> loop.block; --loops) {
    if (loop.label < 0 || loop.label >= count_of(expression.extents)) return std::nullopt;
    loop.extent = expression.extents[loop.label];
    state.nest.tiling.loops.push_back(loop);
  }
  if (!(numbers >> state.steps >> state.done) || !is_sound(state.nest, expression) ||
      state.done < 0 || static_cast<double>(state.done) > state.nest.tiling.iterations()) {
    return std::nullopt;
  }
  if (state.steps == "-") state.steps.clear();
  for (SavedState::Region each{}; numbers >> each.offset >> each.bytes >> each.checksum;)
    state.regions.push_back(each);
  return state;
}

std::optional<SavedState> SavedWork::resume(const CallTensors& tensors,
                                            std::span<const Storage> storages, int threads,
                                            const std::function<bool()>& should_stop) {
  threads_ = threads;
  std::string digests;
  for (size_t i = 0; i < tensors.inputs.size(); ++i) {
    const Tensor& input = tensors.inputs[i];
    const Shape strides = strides_of(input);
    Axes axes;
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      if (input.shape[axis] != 1 && strides[axis] != 0)
        axes.push_back({input.shape[axis], strides[axis], 0, 0});
      digests += concat(input.shape[axis] == 1 ? 0 : strides[axis], " ");
    }
    if (std::ranges::count(input.shape, 0) > 0) continue;
    sort_by_stride(axes, &Axis::a);
    const StoredTile tile(storages[i], 0, input.dtype, input.dtype, simplify(axes));
    digests += concat(digest_of_tile(tile, size_of(input.dtype), threads, should_stop), ";");
  }
  inputs_ = digest_of_text(digests);
  std::optional<SavedState> state = parse(text_);
  if (!state) return state;
  if (inputs_ != saved_inputs_) refuse("is of other inputs: their values or layouts differ");
  const auto damaged = std::ranges::find_if(state->regions, [&](const SavedState::Region& each) {
    const auto [offset, bytes, checksum] = each;
    return offset < 0 || bytes < 0 || (bytes > 0 && bytes > data_.size() - offset) ||
           region(offset, bytes).checksum != checksum;
  });
  if (damaged != state->regions.end()) warn_of_redo("has damaged data");
  state->regions.erase(damaged, state->regions.end());
  return state;
}

SavedState::Region SavedWork::region(Index offset, Index bytes) const {
  const StoredTile tile(Storage::in(data_, offset), 0, DType::uint8, DType::uint8,
                        {{bytes, 1, 0, 1}});
  return {offset, bytes, bytes == 0 ? 0 : digest_of_tile(tile, 1, threads_, {})};
}

void SavedWork::commit(const SavedState& state) const {
  const Tiling& tiling = state.nest.tiling;
  std::string text;
  for (const auto& [left, right] : state.nest.tree.pairs) text += concat(left, " ", right, " ");
  text += concat(static_cast<Index>(std::min<double>(tiling.max_hoisted_bytes, size_limit)), " ",
                 tiling.loops.size());
  for (const Loop& loop : tiling.loops) text += concat(" ", loop.label, " ", loop.block);
  text += concat(" ", state.steps.empty() ? "-" : state.steps, " ", state.done);
  for (const auto& [offset, bytes, checksum] : state.regions)
    text += concat(" ", offset, " ", bytes, " ", checksum);
  const std::string job = digest_of_task(task_);
  data_.flush();
  write_text_file(path("state"),
                  concat("einfold gradient ", saved_version, " ", job, " ", inputs_, " ",
                         digest_of_text(job + inputs_ + text), "\n", text, "\n"));
}

void SavedWork::remove() const {
  for (const char* suffix : {"state", "data"}) unlink(path(suffix).c_str());
}

void SavedWork::refuse(std::string_view reason) const {
  fail_value("the checkpoint in ", folder_, " ", reason,
             ".\n  Remove the folder to start anew, or name another.");
}

void SavedWork::warn_of_redo(std::string_view reason) const {
  warn(concat("the checkpoint in ", folder_, " ", reason, ", so some work is done again."));
}

}  // namespace einfold::gradient
