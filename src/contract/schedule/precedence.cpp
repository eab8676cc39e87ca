#include "contract/schedule/precedence.h"

#include <algorithm>
#include <map>
#include <utility>

namespace einfold {

std::vector<std::vector<int>> predecessors_in(std::span<const ArenaUse> operations) {
  constexpr int nobody = -1;
  std::map<Index, int> last_user{{0, nobody}};  // from each offset up to the next
  const auto cut_at = [&](Index offset) {
    return last_user.emplace(offset, std::prev(last_user.upper_bound(offset))->second).first;
  };
  std::vector<std::vector<int>> result;
  for (const ArenaUse& use : operations) {
    const int index = count_of(result);
    std::vector<int>& earlier = result.emplace_back();
    for (const auto& [begin, end] : use) {
      const auto last = cut_at(end);
      for (auto part = cut_at(begin); part != last; ++part) {
        const int user = std::exchange(part->second, index);
        if (user != nobody && user != index) earlier.push_back(user);
      }
    }
    std::ranges::sort(earlier);
    earlier.erase(std::ranges::unique(earlier).begin(), earlier.end());
  }
  return result;
}

std::vector<std::vector<int>> predecessors_in(const Stage& stage) {
  const auto bytes_of = [&](const Access& access) {
    if (access.buffer == no_buffer) return Span{};
    return Span{stage.buffers[access.buffer].offset, stage.buffers[access.buffer].end()};
  };
  std::vector<ArenaUse> operations;
  for (const Op& op : stage.ops) {
    operations.push_back(
        {bytes_of(op.a), bytes_of(op.b), bytes_of(op.c),
         Span{stage.workspace_offset, stage.workspace_offset + op.workspace_bytes}});
  }
  return predecessors_in(operations);
}

}  // namespace einfold
