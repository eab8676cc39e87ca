// einfold build-mpi: compiles the MPI plug-in with a site's own mpicc.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <iostream>

#include "commands.h"

namespace einfold::cli {

void build_mpi(Arguments arguments) {
  namespace fs = std::filesystem;
  const std::string compiler = arguments.take_value("--mpicc").value_or("mpicc");
  const fs::path output = fs::absolute(take_output(arguments).value_or("einfold-mpi.so"));
  if (Options options; !arguments.finish(options).empty() || !options.values().empty()) {
    fail_usage("build-mpi takes only --mpicc COMPILER and -o FILE.");
  }
  const fs::path source = fs::canonical("/proc/self/exe").parent_path() / "../lib/einfold/source";
  std::vector<std::string> words{compiler,         "-O2", "-shared", "-fPIC", "-I", source,
                                 source / "mpi.c", "-o",  output};
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  pid_t child = 0;
  int status = 0;
  const int failure =
      posix_spawnp(&child, compiler.c_str(), nullptr, nullptr, pointers.data(), environ);
  if (failure != 0) {
    throw Error(EINFOLD_ERROR_SETUP,
                "cannot run " + compiler + ": " + std::generic_category().message(failure) +
                    ".\n  Load this site's MPI module, or name its C compiler with --mpicc.");
  }
  if (waitpid(child, &status, 0) != child || status != 0) {
    throw Error(EINFOLD_ERROR_SETUP,
                compiler + " could not compile " + words[6] +
                    ". It must be the C compiler of an MPI of version 3 or later.");
  }
  std::cout << "export EINFOLD_MPI_PLUGIN=" << output << "\n";
}

}  // namespace einfold::cli
