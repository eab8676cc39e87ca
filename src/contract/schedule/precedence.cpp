#include "contract/schedule/precedence.h"

#include <algorithm>
#include <map>
#include <utility>

namespace einfold {

std::vector<std::vector<int>> predecessors_in(std::span<const ArenaUse> operations) {
  constexpr int nobody = -1;
  constexpr size_t reads = 2;
  struct Users {
    int writer = nobody;
    std::vector<int> readers{};  // since the writer
  };
  std::map<Index, Users> users{{0, {}}};  // from each offset up to the next
  const auto cut_at = [&](Index offset) {
    return users.emplace(offset, std::prev(users.upper_bound(offset))->second).first;
  };
  std::vector<std::vector<int>> result;
  for (const ArenaUse& use : operations) {
    const int index = count_of(result);
    std::vector<int>& earlier = result.emplace_back();
    for (size_t role = 0; role < use.size(); ++role) {
      const auto last = cut_at(use[role].end);
      for (auto part = cut_at(use[role].begin); part != last; ++part) {
        auto& [writer, readers] = part->second;
        if (role < reads || readers.empty()) earlier.push_back(writer);
        if (role < reads) {
          readers.push_back(index);
          continue;
        }
        earlier.insert(earlier.end(), readers.begin(), readers.end());
        part->second = {index};
      }
    }
    std::erase_if(earlier, [&](int user) { return user == nobody || user == index; });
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
