// Arrays on several ranks. A large one is a block of rows on each, and a small one is whole on all.
// A pass gives each rank a region, and the mover brings it what it needs of the others' rows.
#pragma once

#include "array/pass.h"

namespace einfold::arrays {

// For each rank its part of a pass, if it has one.
struct Division {
  std::vector<std::optional<Box>> regions;
  int axis = -1;  // along which they follow each other, if it is divided at all
};

// It follows the rows of the largest sharded window, and a written one if there is any. Cuts fall
// between blocks, if those are given. With no sharded window, a small space goes to the first rank.
Division divide_space(const Box& space, std::span<const Window> windows, const Context& context,
                      const Extents& block = {}, AxisSet uncut = 0);

// Throws if a view is sharded over other ranks than the context's.
void check_ranks(const View& view, const Context& context);

// Windows as one rank can address them. All of this is collective, and belongs in together().
class LocalWindows {
 public:
  explicit LocalWindows(const Context& context) : context_(context) {}

  // It has the window's shape, but only this rank's region of it, with the halo, may be touched.
  View localize(const Window& window, const Division& division);

  // Between an array that is no broadcast and this rank's block of it, which begins at `origin`.
  void copy_block(const View& whole, const View& block, const Extents& origin, bool fetches) const;

  // Takes what was written to the ranks that hold it.
  void send_back();

 private:
  struct Copy {
    View whole;
    View local;
    std::optional<Box> region;
  };

  void exchange(const Copy& copy, bool fetches) const;

  const Context& context_;
  std::vector<Copy> written_;
};

// stream() on this rank's part of the pass. It is collective if the context has ranks.
void stream_on_ranks(const Pass& pass, const Context& context);

}  // namespace einfold::arrays
