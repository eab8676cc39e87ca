// Finds room for a base in memory. On several GPUs a large base is striped over all of them, and
// one that would otherwise leave the GPUs borrows from their working shares. If that is just
// too little, its last stripe is on the host.
#pragma once

#include "array/data.h"

namespace einfold::arrays {

// Room for this many bytes of the base, if the share has it.
std::optional<Allocation> allocate_for(const ArrayData& base, const Share& share, Index bytes);

// Both return false if there is no room. `tile_bytes` are not lent.
bool place_in(ArrayData& base, const Share& share);
bool place_on_gpus(ArrayData& base, const Context& context, Index tile_bytes);

// The most that arrays can ever take of all the GPUs.
Index capacity_of_gpus(const Context& context);
bool fits_without_borrowing(Index bytes, const Context& context);

// The working share, less what arrays have borrowed. For GPUs it is the least on any.
Index working_bytes(const Context& context, DeviceId worker);

// The bases that borrow, the largest first. Without them, every working share is whole.
std::vector<std::shared_ptr<ArrayData>> borrowers();
void note_borrower(ArrayData& base);

}  // namespace einfold::arrays
