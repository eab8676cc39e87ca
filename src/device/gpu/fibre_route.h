// Chooses the GPU's kernel for a product of fibres. It is a pure function, and needs no GPU.
#pragma once

#include "device/gpu/fibre_params.h"

namespace einfold::gpu {

struct FibreCard {
  bool is_portable = false;
  bool can_split = false;
};

// Launches to be made in order. There is one, unless the axes are too many or too long.
std::vector<FibreParams> route_fibres(FibreProduct product, const FibreCard& card);

Index wanted_workspace(const FibreProduct& product);

}  // namespace einfold::gpu
