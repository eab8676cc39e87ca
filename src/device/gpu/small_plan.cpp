#include "device/gpu/small_plan.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace einfold::gpu::small {
namespace {

constexpr int warp_threads = 32;
constexpr Index bank_row_bytes = 128;

// What a multiprocessor needs to hide the latency of its shared memory. On an H100, half or twice
// as many are up to a third slower.
constexpr int filling_threads = 512;

int power_above(Index value) {
  return static_cast<int>(std::bit_ceil(static_cast<size_t>(std::max<Index>(value, 1))));
}

// Groups of `width` threads that lie this far apart use different banks.
int padded(int elements, int width, Index size) {
  const int unit = width * size >= bank_row_bytes ? 1 : width;
  return static_cast<int>(ceil_div(elements, unit) | 1) * unit;
}

struct Needs {
  int rows, columns;  // of the tile
  int basis_order;
  int vectors;       // as long as the shorter side
  int more;          // elements after those
  int side_by_side;  // the columns, or pairs of them, that should each have a crew
};

Needs needs_of(const DenseCall& call) {
  const auto m = static_cast<int>(call.operands[0].rows);
  const auto n = static_cast<int>(call.operands[0].columns);
  const auto first = static_cast<int>(call.operands[2].columns);
  const auto second = static_cast<int>(call.operands[3].columns);
  const int even = n + (n % 2);
  const int basis = second > 0 ? n : 0;
  const auto most_of = [](int columns) { return columns - (columns / 8); };  // they dwindle
  switch (call.routine) {
    case Dense::small_cholesky: return {n, n, 0, 1, 0, most_of(n)};
    case Dense::small_solve: return {n, n + first, 0, 2, 0, most_of(n + first)};
    case Dense::small_qr: return {m, std::max(n, second), 0, 3, 0, most_of(std::max(n, second))};
    case Dense::small_eigh: return {even, even, basis, 4, 0, even / 2};
    default: return {m, std::max(n, second), 0, 5, std::max(second - n, 0), even / 2};
  }
}

void lay_out(Job& job, const DenseCall& call, int lanes, int threads) {
  const Needs needs = needs_of(call);
  const Index size = size_of(call.dtype());
  job.leading = padded(needs.rows, lanes, size);
  job.basis_at = job.leading * needs.columns;
  job.basis_leading = padded(needs.basis_order, lanes, size);
  job.vectors_at = job.basis_at + (job.basis_leading * needs.basis_order);
  job.vector_length = static_cast<int>(std::min(call.operands[0].rows, call.operands[0].columns));
  job.elements =
      padded(job.vectors_at + (needs.vectors * job.vector_length) + needs.more, threads, size);
}

Index least_member_bytes(const DenseCall& call) {
  Job job{};
  lay_out(job, call, 1, 1);
  return job.elements * size_of(call.dtype());
}

Operand operand_for(const DenseOperand& given, int threads) {
  const bool by_rows = given.columns > 1 && (given.rows == 1 || std::abs(given.column_stride) <
                                                                    std::abs(given.row_stride));
  const int width = std::min(threads, power_above(by_rows ? given.columns : given.rows));
  return {given.data,
          given.row_stride,
          given.column_stride,
          given.member_stride,
          static_cast<int>(given.rows),
          static_cast<int>(given.columns),
          std::countr_zero(static_cast<unsigned>(width)),
          by_rows,
          given.conjugated};
}

}  // namespace

Index workspace_bytes(const DenseCall& call, const Chip& chip) {
  const Index bytes = least_member_bytes(call);
  return bytes <= chip.bytes ? 0 : bytes * call.members;
}

// Few members get many threads each, for a short wait. Many get few, since a crew's threads repeat
// each other's scalar work.
Job plan(const DenseCall& call, const Chip& chip) {
  const Needs needs = needs_of(call);
  const Index bytes = least_member_bytes(call);
  const Index resident =
      std::clamp<Index>(chip.bytes / bytes, 1, ceil_div(call.members, chip.multiprocessors));
  const int crews = power_above(needs.side_by_side);
  const int rows_for_lane = call.routine == Dense::small_eigh ? 2 : 4;
  const int most_lanes = std::min(warp_threads, power_above(needs.rows / rows_for_lane));
  Job job{};
  job.threads = std::min(
      most_threads, std::clamp(power_above(filling_threads / resident), crews, crews * most_lanes));
  job.lanes = std::max(job.threads / crews, 1);
  const auto fits = [&] {
    return job.elements * size_of(call.dtype()) * (job.block_threads() / job.threads) <= chip.bytes;
  };
  lay_out(job, call, job.lanes, job.threads);
  if (!fits()) {
    job.threads = job.block_threads();
    lay_out(job, call, 1, 1);
  }
  job.a = operand_for(call.operands[0], job.threads);
  job.first = operand_for(call.operands[2], job.threads);
  job.second = operand_for(call.operands[3], job.threads);
  job.third = operand_for(call.operands[4], job.threads);
  job.status = call.operands[1].member<std::int32_t>(0);
  job.status_stride = call.operands[1].member_stride;
  job.alarm = call.operands[5].member<std::int32_t>(0);
  job.members = call.members;
  job.workspace = bytes <= chip.bytes ? nullptr : call.workspace;
  job.first_value = static_cast<int>(call.integers[0]);
  return job;
}

}  // namespace einfold::gpu::small
