// The CPU's check of a caller's sparse matrix.
#pragma once

#include "base/fibres.h"

namespace einfold::cpu {

bool is_sound(const FibreCheck& check);

}  // namespace einfold::cpu
