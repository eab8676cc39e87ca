// Runs a gradient's separate contractions, as nested calls within what its values leave of the
// budgets.
#pragma once

#include "contract/gradient/steps.h"
#include "contract/gradient/sweep_run.h"

namespace einfold::gradient {

// `local` are this rank's settings.
Usage run_steps(const Steps& plan, const RunContext& context, const Settings& local);

// The settings for planning or nested work that is to have this checkpoint, or none.
std::shared_ptr<const Settings> with_checkpoint(Settings settings, const std::string& folder);

}  // namespace einfold::gradient
