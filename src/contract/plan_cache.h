// The most recent plans of the process, by everything that decides a plan.
#pragma once

#include "contract/compiled.h"

namespace einfold {

std::shared_ptr<const Compiled> find_or_compile(const Call& call);
void clear_plan_cache();

}  // namespace einfold
