// Divides a stage's iterations, or only the iterations of a range of slices, among the devices.
#pragma once

#include <deque>

#include "contract/schedule/program.h"

namespace einfold {

// The iterations of a device when the whole stage runs.
Span full_share(const Stage& stage, int device);

// Iterations that a device runs between two saves. The result tile gets only this portion's sum.
struct Portion {
  Span span{};
  bool continues = false;   // an earlier portion began the sum; this portion stays in one unit
  bool unfinished = false;  // a later portion ends the sum of its last unit
};

class Shares {
 public:
  Shares(const Stage& stage, const std::optional<SliceRange>& range);

  bool finished() const;
  Index total() const { return total_; }

  // For each device, the iterations that have been taken.
  const std::vector<Index>& done() const { return done_; }
  void skip(std::span<const Index> done);

  // The next portion of each device, of at most `limit` iterations. Some may be empty.
  std::vector<Portion> take(Index limit);

  // Calls visit(device, iteration) once for each tile of the result that gets no iteration.
  template <class Visit>
  void for_each_idle_tile(const Visit& visit) const {
    for (Index unit = 0; range_ && unit < units_; ++unit) {
      for (int part = 0; part < parts_; ++part) {
        if (part_of(unit, part).empty()) visit(part, unit * unit_length_);
      }
    }
  }

 private:
  Span part_of(Index unit, int part) const;
  void deal_units(const SliceRange& range);
  Portion take(int device, Index limit);

  std::optional<SliceRange> range_;
  Index unit_length_;
  Index units_;
  int parts_;
  Index total_ = 0;
  std::vector<std::deque<Portion>> waiting_;
  std::vector<Index> done_;
};

}  // namespace einfold
