// The one writer of reports: typed figures -> JSON and text, made only when they are asked for.
#pragma once

#include "base/json_text.h"
#include "einfold/report.hpp"
#include "machine/machine.h"
#include "ranks/group.h"
#include "runtime/usage.h"

namespace einfold {

// The part of a report that is specific to one engine. A subclass may make it only on demand.
class ReportDetails {
 public:
  explicit ReportDetails(JsonMembers members = {}, std::string text = "")
      : members_(std::move(members)), text_(std::move(text)) {}
  ReportDetails(const ReportDetails&) = delete;
  ReportDetails& operator=(const ReportDetails&) = delete;
  virtual ~ReportDetails() = default;

  virtual JsonMembers members() const { return members_; }
  virtual std::string text() const { return text_; }

 private:
  JsonMembers members_;
  std::string text_;  // the lines between the title and the figures
};

// In bytes. size_limit stands for no budget.
struct Budgets {
  Index device = size_limit;
  Index host = size_limit;

  static Budgets of(const Machine& machine) {
    return {machine.is_cpu() ? size_limit : machine.largest_device_budget(), machine.host_budget};
  }
};

struct RankUsage {
  std::string host;
  Usage usage;
  Budgets budgets;
};

struct Report::Outline {
  std::string operation{};  // empty for a contraction
  std::string title{};      // such as "eigh of float64 of shape (9, 9)"
  Usage usage{};
  Budgets budgets{};

  std::vector<std::array<int, 2>> ssa_path{};
  std::vector<std::string> sliced{};
  std::shared_ptr<const ReportDetails> details{};

  int ranks = 0;  // 0 for a call without ranks
  std::vector<RankUsage> per_rank{};
};

Report make_report(Report::Outline outline);

// Collective: turns this rank's outline into the whole call's. Peaks and the estimated time take
// the maximum over ranks, other figures the sum; the devices stay this rank's. In a forecast for
// more `ranks` than the group has, the missing ranks repeat the group's figures.
void gather_outline(Group& group, int ranks, Report::Outline& outline);

// A line of a report's text.
std::string report_row(std::string title, std::string_view value);

}  // namespace einfold
