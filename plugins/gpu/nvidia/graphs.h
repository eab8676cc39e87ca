// CUDA graphs, made by capturing a queue's launches.
#pragma once

#include "einfold/plugin.h"

namespace einfold::gpu {

extern const einfold_graph_table graph_table;

}  // namespace einfold::gpu
