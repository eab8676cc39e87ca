#include "linalg/call/memo.h"

#include <unordered_map>

#include "base/parallel.h"

namespace einfold::linalg {
namespace {

constexpr size_t most_remembered = 256;

auto& remembered() {
  thread_local std::unordered_map<std::string, std::unique_ptr<Prepared>> calls;
  return calls;
}

template <class... Values>
void append_bits(std::string& key, Values... values) {
  (key.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
}

}  // namespace

Memo::Memo(const Problem& problem, const std::vector<Tensor>& operands,
           const std::vector<Tensor>& results, const Options& options)
    : operands_(operands), results_(results) {
  if (operands.empty() || results.empty()) return;
  const auto [first, last] = problem.subset.value_or(std::pair<Index, Index>{});
  key_.reserve(512);
  append_bits(key_, problem.operation, problem.upper, problem.full, problem.with_status,
              problem.subset.has_value(), first, last, problem.rcond.has_value(),
              problem.rcond.value_or(0), operands.size(), results.size(),
              operands[0].data == results[0].data, available_threads());
  for (const auto* tensors : {&operands, &results}) {
    for (const Tensor& tensor : *tensors) {
      if (tensor.place == Place::file || tensor.is_block()) {
        key_.clear();
        return;
      }
      append_bits(key_, tensor.dtype, tensor.place, tensor.device, tensor.conjugated,
                  tensor.shape.size(), tensor.strides.size());
      for (const Index extent : tensor.shape) append_bits(key_, extent);
      for (const Index stride : tensor.strides) append_bits(key_, stride);
    }
  }
  append_settings_key(options, key_);
}

std::unique_ptr<Prepared> Memo::take() const {
  const auto found = remembered().find(key_);
  if (found == remembered().end() || !found->second) return nullptr;
  std::unique_ptr<Prepared> prepared = std::move(found->second);
  if (!prepared->dry_run_result.is_in_hand()) return nullptr;
  Task& task = prepared->task;
  for (size_t i = 0; i < operands_.size(); ++i) task.operands[i].tensor.data = operands_[i].data;
  for (size_t i = 0; i < results_.size(); ++i) task.results[i].tensor.data = results_[i].data;
  return prepared;
}

void Memo::keep(std::unique_ptr<Prepared> prepared) const {
  if (key_.empty()) return;
  if (remembered().size() >= most_remembered) remembered().clear();
  remembered()[key_] = std::move(prepared);
}

}  // namespace einfold::linalg
