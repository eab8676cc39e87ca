// The state file of a factorization's checkpoint. Its first line is "einfold steps", the version,
// and a digest of the rest. Then each rank has a line of words and numbers, in the order of
// SavedSteps. A list begins with its length.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/sizes.h"

namespace einfold::linalg {

// Bytes of a file.
struct SavedPiece {
  Index offset = 0;
  Index bytes = 0;
  std::uint64_t checksum = 0;
};

struct SavedSteps {
  // Digests of the call, of the operands' values, and of the steps that are done.
  std::string job{}, inputs{}, trace{};
  Index steps = 0;

  // What the steps were planned for.
  std::string backend{};
  Index threads = 1;
  Index host_budget = 0;
  Index device_budget = 0;
  std::vector<Index> surpluses{};  // of each device's budget

  SavedPiece journal{};
  std::vector<SavedPiece> pages{};  // empty where no step has written
};

inline constexpr int steps_version = 1;

std::string line_of(const SavedSteps& saved);
std::string format_steps(const std::vector<std::string>& lines);

struct ParsedSteps {
  int version = 0;
  std::vector<SavedSteps> ranks{};  // none if the text is damaged, or of another version
};
ParsedSteps parse_steps(const std::string& text);

}  // namespace einfold::linalg
