// Arrays on several ranks. A large array is split by rows, and a small one is replicated. A pass
// gives each rank a region, and the Redistributor fetches the rows that other ranks hold.
#pragma once

#include "array/pass.h"
#include "runtime/shared_part.h"

namespace einfold::arrays {

// Each rank's region of a pass. A rank with no work has none.
struct Division {
  std::vector<std::optional<Box>> regions;
  int axis = -1;  // the axis that is split, or -1 if one rank has the whole space
};

// Splits along the rows of the largest sharded window, preferring a written window. Cuts fall on
// multiples of `block`, if given. With no sharded window, a small space goes to rank 0.
Division divide_space(const Box& space, std::span<const Window> windows, const Context& context,
                      const Extents& block = {}, AxisSet uncut = 0);

// Throws if a view is sharded over other ranks than the context's.
void check_ranks(const View& view, const Context& context);

// Makes windows addressable on this rank. All functions are collective, and need together().
class LocalWindows {
 public:
  explicit LocalWindows(const Context& context) : context_(context) {}

  // The result has the window's shape, but only this rank's region and halo may be touched.
  View localize(const Window& window, const Division& division);

  // Copies `whole` (no broadcast) to this rank's `block` at `origin` if `fetches`, or else back.
  void copy_block(const View& whole, const View& block, const Extents& origin, bool fetches) const;

  // Sends the elements written through localize() to the ranks that own them.
  void send_back();

 private:
  struct Copy {
    View whole;
    View local;
    std::optional<Box> region;
  };

  View claim_part(const Window& window, const std::optional<Box>& region);
  void exchange(const Copy& copy, bool fetches) const;

  const Context& context_;
  std::vector<Copy> written_;
  std::vector<std::pair<SharedPart, const File*>> claimed_;
};

// stream() on this rank's part of the pass. It is collective if the context has ranks.
void stream_on_ranks(const Pass& pass, const Context& context);

}  // namespace einfold::arrays
