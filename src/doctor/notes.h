// What the doctor has found so far, both for JSON and for people.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "base/json.h"

namespace einfold::examination {

// An error means that jobs with these options fail, or leave a GPU of this machine unused.
enum class Severity : std::uint8_t { note, warning, error };

struct Finding {
  Severity severity;
  std::string subject;
  std::string problem;
  std::string remedy;
  std::vector<Index> ranks{};  // the ranks with this finding; empty without MPI

  Json json() const;
  static Finding from(const Json& json);
};

struct Notes {
  Json facts = Json::object();
  std::string rows;
  std::vector<Finding> findings;

  // Adds a line to the text. An empty title continues the previous line's topic.
  void row(std::string_view title, const std::string& text);

  // Adds a finding. If `message` has several lines, its last line replaces `remedy`. A message that
  // repeats an earlier finding is dropped.
  void find(Severity severity, std::string subject, const std::string& message,
            std::string_view remedy);

  // Runs `step`, and returns whether it succeeded. An exception is recorded as an error.
  bool attempt(std::string subject, std::string_view remedy, const std::function<void()>& step);

  bool is_healthy() const;
  std::string json() const;
  std::string text() const;
};

// Null for size_limit, which stands for no limit.
Json limit_json(Index bytes);

}  // namespace einfold::examination
