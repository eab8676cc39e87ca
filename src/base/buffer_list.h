// The largest buffers of a job that does not fit, for its error.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "base/text.h"

namespace einfold {

struct NamedBuffer {
  Index bytes;
  std::string name;
};

// Lines to go on with a message, or nothing if there are no buffers.
inline std::string list_largest(std::vector<NamedBuffer> buffers) {
  constexpr size_t most_listed = 5;
  std::erase_if(buffers, [](const NamedBuffer& buffer) { return buffer.bytes == 0; });
  if (buffers.empty()) return "";
  std::string text = "\n  The largest buffers would then be:";
  for (size_t listed = 0; listed < most_listed && !buffers.empty(); ++listed) {
    const auto largest = std::ranges::max_element(buffers, {}, &NamedBuffer::bytes);
    std::string size = format_bytes(largest->bytes);
    size.insert(0, 14 - std::min<size_t>(size.size(), 14), ' ');
    text += concat("\n", size, "  ", largest->name);
    buffers.erase(largest);
  }
  return text;
}

}  // namespace einfold
