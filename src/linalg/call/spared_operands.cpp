#include "linalg/call/spared_operands.h"

#include <algorithm>

#include "machine/discover.h"
#include "runtime/aliasing.h"
#include "runtime/open_tensors.h"

namespace einfold::linalg {
namespace {

// The copy keeps the operand's strides, and so its gaps.
Tensor copy_to_scratch(const Tensor& operand, const std::string& folder, Allocation& copy) {
  OpenTensors tensors(nullptr, {folder});
  const Storage source =
      tensors.open({&operand, 1}, {}, {.devices = {}, .host_budget = size_limit}, {}).front();
  const Reach span = byte_span(operand);
  const Index size = size_of(operand.dtype);
  const Index count = (span.high - span.low) / size;
  copy = Allocation({Place::file}, count * size, folder);
  const StoredTile from(source, span.low, operand.dtype, operand.dtype, {{count, 1, 0, 1}});
  const StoredTile to(copy.storage(), 0, operand.dtype, operand.dtype, {{count, 1, 0, 1}});
  std::vector<std::byte> piece(decoding_bytes);
  for (Index begin = 0, end = 0; begin < count; begin = end) {
    end = std::min(count, begin + (decoding_bytes / size));
    from.read(begin, end, piece.data());
    to.write(begin, end, piece.data());
  }
  return tensor_in(copy.storage().advanced(-span.low), operand);
}

}  // namespace

SparedOperands spare_operands(const std::vector<Tensor>& operands,
                              const std::vector<Tensor>& results, const Settings& settings) {
  SparedOperands spared;
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto overwrites = [&](const Tensor& result) { return maps_file_of(result, operands[i]); };
    if (std::ranges::none_of(results, overwrites)) continue;
    if (spared.operands.empty()) spared.operands = operands;
    spared.operands[i] =
        copy_to_scratch(operands[i], scratch_folder(settings), spared.copies.emplace_back());
  }
  return spared;
}

}  // namespace einfold::linalg
