#include "doctor/notes.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace einfold::examination {
namespace {

constexpr std::array<std::string_view, 3> severity_names{"note", "warning", "error"};

std::string name_of(Severity severity) {
  return std::string(severity_names.at(static_cast<size_t>(severity)));
}

std::vector<Finding> worst_first(const std::vector<Finding>& findings) {
  std::vector<Finding> sorted;
  for (const Severity severity : {Severity::error, Severity::warning, Severity::note}) {
    for (const Finding& finding : findings) {
      if (finding.severity == severity) sorted.push_back(finding);
    }
  }
  return sorted;
}

std::string ranks_of(const Finding& finding) {
  constexpr size_t most_named = 8;
  const std::span all(finding.ranks);
  if (all.empty()) return "";
  return concat(all.size() == 1 ? ", on rank " : ", on ranks ",
                join(all.first(std::min(all.size(), most_named)), ", "),
                all.size() > most_named ? concat(" and ", all.size() - most_named, " more") : "");
}

}  // namespace

Json Finding::json() const {
  Json members{{"severity", name_of(severity)},
               {"subject", subject},
               {"problem", problem},
               {"remedy", remedy}};
  if (!ranks.empty()) members["ranks"] = ranks;
  return members;
}

Finding Finding::from(const Json& json) {
  const auto text = [&](const char* key) { return json.at(key).get<std::string>(); };
  const auto level = std::ranges::find(severity_names, text("severity")) - severity_names.begin();
  return {static_cast<Severity>(level), text("subject"), text("problem"), text("remedy")};
}

void Notes::row(std::string_view title, const std::string& text) {
  constexpr size_t title_width = 12;
  std::string line(title);
  line.resize(std::max(title_width, line.size() + 1), ' ');
  rows += concat(line, text, "\n");
}

void Notes::find(Severity severity, std::string subject, const std::string& message,
                 std::string_view remedy) {
  const auto is_repeated = [&](const Finding& earlier) {
    return earlier.severity >= severity && message.find(earlier.problem) != std::string::npos;
  };
  if (std::ranges::any_of(findings, is_repeated)) return;
  const size_t last_line = message.rfind("\n  ");
  if (last_line != std::string::npos) remedy = trim(std::string_view(message).substr(last_line));
  findings.push_back(
      {severity, std::move(subject), message.substr(0, last_line), std::string(remedy)});
}

bool Notes::attempt(std::string subject, std::string_view remedy,
                    const std::function<void()>& step) {
  try {
    step();
    return true;
  } catch (const std::exception& error) {
    find(Severity::error, std::move(subject), error.what(), remedy);
    return false;
  }
}

bool Notes::is_healthy() const {
  return std::ranges::count(findings, Severity::error, &Finding::severity) == 0;
}

std::string Notes::json() const {
  Json listed = Json::array();
  for (const Finding& finding : worst_first(findings)) listed.push_back(finding.json());
  Json members{{"healthy", is_healthy()}, {"findings", listed}};
  members.update(facts);
  return format_json(members);
}

std::string Notes::text() const {
  std::string text = rows;
  for (const Finding& finding : worst_first(findings)) {
    text += concat("\n", name_of(finding.severity), " (", finding.subject, ranks_of(finding),
                   "): ", finding.problem, "\n  Remedy: ", finding.remedy, "\n");
  }
  const Index errors = std::ranges::count(findings, Severity::error, &Finding::severity);
  return concat(text, "\n", errors == 0 ? "Healthy" : "Found " + counted(errors, "error"), ".\n");
}

Json limit_json(Index bytes) { return bytes < size_limit ? Json(bytes) : Json(); }

}  // namespace einfold::examination
