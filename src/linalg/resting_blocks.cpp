#include "linalg/resting_blocks.h"

#include <algorithm>
#include <numeric>

namespace einfold::linalg {
namespace {

double resting_bytes(DType dtype, Index rows, Index columns, BlockRows kept) {
  return static_cast<double>(rows) * static_cast<double>(columns * size_of(dtype)) /
         (kept == BlockRows::all ? 1 : 2);
}

// Shares of `bytes` in proportion to the GPUs' speeds. What one has no room for goes to the others.
std::vector<double> quotas_of(Session& session, DType dtype, double bytes, Index spared) {
  const auto speed = [&](int number) { return session.machine().speed(number, dtype); };
  const auto room = [&](int number) {
    return static_cast<double>(std::max<Index>(session.worker(number).room_to_rest() - spared, 1));
  };
  std::vector<int> order(session.worker_count());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int number) { return room(number) / speed(number); });
  double speeds = 0;
  for (const int number : order) speeds += speed(number);
  std::vector<double> quotas(order.size());
  for (const int number : order) {
    quotas[number] = std::min(room(number), bytes * speed(number) / speeds);
    bytes -= quotas[number];
    speeds -= speed(number);
  }
  return quotas;
}

}  // namespace

Index room_beside_blocks(Session& session, DType dtype, Index rows, Index columns, BlockRows kept) {
  double left = -resting_bytes(dtype, rows, columns, kept);
  for (int number = 0; number < session.worker_count(); ++number)
    left += static_cast<double>(session.worker(number).room_to_rest());
  return static_cast<Index>(std::clamp(left / session.worker_count(), 0.0,
                                       static_cast<double>(session.least_available())));
}

Matrix rest_blocks(Session& session, DType dtype, Index rows, Index columns, Index width,
                   BlockRows kept, Index spared) {
  const std::vector<double> quotas =
      quotas_of(session, dtype, resting_bytes(dtype, rows, columns, kept), spared);
  std::vector<double> taken(quotas.size());
  std::vector<int> order(quotas.size());
  std::iota(order.begin(), order.end(), 0);
  Shards shards{.patch_columns = width, .kept = kept};
  for (Index left = 0; left < columns; left += width) {
    const Index top = kept == BlockRows::all ? 0 : left;
    const Index count = std::min(width, columns - left);
    const auto bytes = static_cast<double>((rows - top) * count * size_of(dtype));
    std::ranges::sort(order, {}, [&](int number) {
      return std::pair((taken[number] + (bytes / 2)) / quotas[number], number);
    });
    std::optional<Matrix> block;
    for (const int number : order) {
      block = session.worker(number).rest(dtype, rows - top, count, spared);
      if (!block) continue;
      taken[number] += bytes;
      break;
    }
    if (!block) throw Shortage(Tier::device, "the GPUs together cannot hold the matrix.", 0, 0);
    shards.patches.push_back(block->at(top, left));
  }
  return session.alone().sharded(dtype, rows, columns, std::move(shards));
}

}  // namespace einfold::linalg
