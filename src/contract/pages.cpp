#include "contract/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "runtime/tensors.h"

namespace einfold {
namespace {

constexpr double least_streamed_bytes = 256 * MiB;

// One page in the middle stands for all. The allocator may have written to the first.
bool is_resident(const Tensor& tensor) {
  const Reach span = byte_span(tensor);
  const Index middle = std::bit_cast<Index>(tensor.data) + std::midpoint(span.low, span.high);
  unsigned char state = 0;
  return mincore(std::bit_cast<void*>(round_down(middle, sysconf(_SC_PAGESIZE))), 1, &state) != 0 ||
         (state & 1U) != 0;
}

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
    return tensor != out || is_resident(*tensor) ? Pages::pageable : Pages::untouched;
  };
  std::vector<Pages> pages;
  for (size_t i = 0; i < operands.size(); ++i)
    pages.push_back(state_of(schedule.job.operands[i], &operands[i]));
  pages.push_back(state_of(schedule.job.output, out));
  return pages;
}

}  // namespace einfold
