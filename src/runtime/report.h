// The one writer of reports: typed figures -> JSON and text, made only when they are asked for.
#pragma once

#include "base/json.h"
#include "einfold/report.hpp"
#include "machine/machine.h"
#include "ranks/group.h"
#include "runtime/usage.h"

namespace einfold {

// What only one engine's reports have.
class ReportDetails {
 public:
  ReportDetails() = default;
  ReportDetails(const ReportDetails&) = delete;
  ReportDetails& operator=(const ReportDetails&) = delete;
  virtual ~ReportDetails() = default;

  virtual void add_members(Json& report) const = 0;
  virtual std::string text() const = 0;  // the lines between the title and the figures
};

// Each is size_limit if there is none.
struct Budgets {
  Index device = size_limit;
  Index host = size_limit;

  static Budgets of(const Machine& machine) {
    return {machine.is_cpu() ? size_limit : machine.device_budget, machine.host_budget};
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

// Collective: makes this rank's outline that of the whole call. Peaks and the estimate become the
// largest of any rank, and the other figures sums; the devices stay this rank's. In a forecast for
// more `ranks` than the group has, they all count as this one.
void gather_outline(Group& group, int ranks, Report::Outline& outline);

// A line of a report's text.
std::string report_row(std::string title, std::string_view value);

}  // namespace einfold
