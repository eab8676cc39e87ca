#include "contract/schedule/precedence.h"

#include <algorithm>
#include <map>
#include <utility>

namespace einfold {

std::vector<std::vector<int>> predecessors_in(const Stage& stage) {
  constexpr int nobody = -1;
  std::map<Index, int> last_user{{0, nobody}};  // from each offset up to the next
  const auto cut_at = [&](Index offset) {
    return last_user.emplace(offset, std::prev(last_user.upper_bound(offset))->second).first;
  };
  std::vector<std::vector<int>> result;
  for (const Op& op : stage.ops) {
    const int index = count_of(result);
    std::vector<int>& earlier = result.emplace_back();
    const auto use = [&](Index begin, Index end) {
      const auto last = cut_at(end);
      for (auto part = cut_at(begin); part != last; ++part) {
        const int user = std::exchange(part->second, index);
        if (user != nobody && user != index) earlier.push_back(user);
      }
    };
    for (const Access* access : {&op.a, &op.b, &op.c}) {
      if (access->buffer == no_buffer) continue;
      use(stage.buffers[access->buffer].offset, stage.buffers[access->buffer].end());
    }
    use(stage.workspace_offset, stage.workspace_offset + op.workspace_bytes);
    std::ranges::sort(earlier);
    earlier.erase(std::ranges::unique(earlier).begin(), earlier.end());
  }
  return result;
}

}  // namespace einfold
