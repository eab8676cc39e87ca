// Derives the waits between queues from what each operation reads and writes.
#pragma once

#include "contract/schedule/program.h"

namespace einfold {

// Offsets must be final, since buffers that share memory depend on each other too.
void derive_waits(Stage& stage);

}  // namespace einfold
