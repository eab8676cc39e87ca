// Under mpirun or srun the command joins the job, and only rank 0 prints.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace einfold::cli {

// Runs `command` on all ranks together, with --comm world added to `words` where that is due.
void run_on_ranks(std::vector<std::string> words,
                  const std::function<void(const std::vector<std::string>&)>& command);

// True on the one process that prints, and writes the files that all ranks would write alike.
bool is_printing_rank();

// Shows an error, once for all ranks.
void show_error(const std::string& text);

}  // namespace einfold::cli
