// Where on each of several GPUs the intermediates rest that are striped over all of them.
#pragma once

#include <span>

#include "machine/machine.h"

namespace einfold {

struct StripeLayout {
  struct Place {
    Index offset;  // in the GPU's room for intermediates
    Index bytes;
  };
  std::vector<Index> device_bytes{};          // that room, for each GPU; empty without stripes
  std::vector<std::vector<Place>> tensors{};  // for each tensor, its stripe on each GPU
};

struct StripedTensor {
  Index bytes;
  Index slab_bytes;  // of one index of its outermost label
  int first_stage;
  int last_stage;
};

// The most that all GPUs together can give to intermediates, and still have room for tiles.
Index striped_room(const Machine& machine);

// The tensors come largest first, and at most `peak_bytes` of them are alive at once.
StripeLayout lay_out_stripes(const Machine& machine, std::span<const StripedTensor> tensors,
                             Index peak_bytes, int stages);

}  // namespace einfold
