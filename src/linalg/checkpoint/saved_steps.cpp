#include "linalg/checkpoint/saved_steps.h"

#include <optional>
#include <sstream>

#include "base/text.h"
#include "contract/checkpoint/digest.h"

namespace einfold::linalg {
namespace {

constexpr Index most_saved_threads = Index{1} << 16;

std::optional<SavedSteps> parse_rank(const std::string& line) {
  std::istringstream words(line);
  const auto number = [&] {
    Index value = 0;
    if (words >> value && (value < 0 || value > size_limit)) words.setstate(std::ios::failbit);
    return value;
  };
  const auto piece = [&] {
    SavedPiece found{number(), number()};
    words >> found.checksum;
    return found;
  };
  SavedSteps saved;
  words >> saved.job >> saved.inputs >> saved.trace;
  saved.steps = number();
  words >> saved.backend;
  for (Index* each : {&saved.threads, &saved.host_budget, &saved.device_budget}) *each = number();
  for (Index left = number(); left > 0 && words; --left) saved.surpluses.push_back(number());
  saved.journal = piece();
  for (Index left = number(); left > 0 && words; --left) saved.pages.push_back(piece());
  if (!words || saved.threads < 1 || saved.threads > most_saved_threads) return std::nullopt;
  return saved;
}

}  // namespace

std::string line_of(const SavedSteps& saved) {
  const auto words_of = [](const SavedPiece& piece) {
    return concat(" ", piece.offset, " ", piece.bytes, " ", piece.checksum);
  };
  std::string line = concat(saved.job, " ", saved.inputs, " ", saved.trace, " ", saved.steps, " ",
                            saved.backend, " ", saved.threads, " ", saved.host_budget, " ",
                            saved.device_budget, " ", saved.surpluses.size());
  for (const Index surplus : saved.surpluses) line += concat(" ", surplus);
  line += concat(words_of(saved.journal), " ", saved.pages.size());
  for (const SavedPiece& page : saved.pages) line += words_of(page);
  return line;
}

std::string format_steps(const std::vector<std::string>& lines) {
  const std::string rest = join(lines, "\n") + "\n";
  return concat("einfold steps ", steps_version, " ", digest_of_text(rest), "\n", rest);
}

ParsedSteps parse_steps(const std::string& text) {
  constexpr std::string_view signature = "einfold steps ";
  if (!text.starts_with(signature)) return {};
  std::istringstream lines(text.substr(signature.size()));
  ParsedSteps parsed;
  std::string digest;
  lines >> parsed.version >> digest >> std::ws;
  if (parsed.version != steps_version || digest != digest_of_text(text.substr(text.find('\n') + 1)))
    return parsed;
  for (std::string line; std::getline(lines, line);) {
    std::optional<SavedSteps> saved = parse_rank(line);
    if (!saved) return {parsed.version};
    parsed.ranks.push_back(std::move(*saved));
  }
  return parsed;
}

}  // namespace einfold::linalg
