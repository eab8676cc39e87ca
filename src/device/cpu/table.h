// The CPU as a device. Its queues do their work at once, on the calling thread.
#pragma once

#include "einfold/plugin.h"

namespace einfold::cpu {

const einfold_device_table& table();

}  // namespace einfold::cpu
