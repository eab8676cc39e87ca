// Under mpirun or srun the command joins the job, and only rank 0 speaks.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace einfold::cli {

// Runs `command` on all ranks together, with --comm world added to `words` where that is due.
void run_on_ranks(std::vector<std::string> words,
                  const std::function<void(const std::vector<std::string>&)>& command);

// Whether this process is to print and to write what all ranks have alike.
bool is_spokesman();

// Shows an error, once for all ranks.
void show_error(const std::string& text);

}  // namespace einfold::cli
