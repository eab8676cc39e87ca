#include "contract/pages.h"

#include <algorithm>

#include "runtime/tensors.h"

namespace einfold {
namespace {

constexpr double least_streamed_bytes = 256 * MiB;

}  // namespace

std::vector<Pages> pages_of(const Schedule& schedule, std::span<const Tensor> operands,
                            const Tensor* out) {
  double streamed = 0;
  for (const Stage& stage : schedule.program.stages)
    streamed += stage.cost.bytes_in + stage.cost.bytes_out;
  if (schedule.machine.is_cpu() || streamed < least_streamed_bytes) return {};

  const bool is_forecast = std::ranges::any_of(operands, is_description);
  const auto state_of = [&](const Home& home, const Tensor* tensor) {
    if (!home.where.is_cpu()) return Pages::elsewhere;
    if (tensor == nullptr || tensor->data == nullptr) return Pages::untouched;
    if (!is_forecast && Device(schedule.machine.devices.front()).is_pinned(tensor->data, 1))
      return Pages::pinned;
    return tensor == out && lacks_pages(*tensor) ? Pages::untouched : Pages::pageable;
  };
  std::vector<Pages> pages;
  for (size_t i = 0; i < operands.size(); ++i)
    pages.push_back(state_of(schedule.job.operands[i], &operands[i]));
  pages.push_back(state_of(schedule.job.output, out));
  return pages;
}

}  // namespace einfold
