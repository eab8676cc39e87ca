// Loads a shared library, or says why not.
#pragma once

#include <string>

namespace einfold {

struct Loaded {
  void* handle = nullptr;  // never closed
  std::string failure{};   // the loader's own message
};

// `name` is a path, or a bare name for the loader to search for. A path to a file that has been cut
// short is refused, where the loader would crash.
Loaded open_library(const std::string& name);

// A message if the library at `path` has been cut short, and otherwise empty.
std::string truncation_of(const std::string& path);

// The file that a handle was loaded from.
std::string path_of_library(void* handle);

// The folder of the library or program that holds this code.
const std::string& own_folder();

}  // namespace einfold
