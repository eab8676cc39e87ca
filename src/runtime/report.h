// Each rank's figures -> those of the whole call.
#pragma once

#include "base/json.h"
#include "einfold/report.hpp"
#include "machine/machine.h"
#include "ranks/group.h"

namespace einfold {

struct RankFigures {
  double flops = 0;
  double peak_device_bytes = 0;
  double peak_host_bytes = 0;
  double scratch_bytes = 0;
  double bytes_to_device = 0;
  double bytes_from_device = 0;
  double bytes_sent = 0;

  // Of work that follows the work so far.
  void add(const RankFigures& later);
};

// Collective, and the same on every rank but for "devices", which are this rank's own. Peaks are
// the largest of any rank, and the rest are sums. The JSON has `members`, then those figures, and
// "per_rank". The text has `heading`, then the figures. In a forecast for more `ranks` than the
// group has, they all count as this one.
Report tally(Group& group, int ranks, const RankFigures& own, const Machine& machine,
             std::span<const std::string> devices, Json members, std::string heading,
             std::optional<double> seconds);

// Collective. Rank 0 writes it, if there is a path.
void write_report(Group& group, const Report& report, const std::string& path);

}  // namespace einfold
