// Weighs trees in slices against trees in stages, and compiles the promising ones. Slices repeat
// every step that lacks their labels, which ruins a long network. Stages repeat nothing, but move
// their intermediates through memory or scratch.
#pragma once

#include "contract/schedule/report.h"

namespace einfold {

class Contest {
 public:
  // A stage is assumed to end at each result of over `max_elements`. A `forecast` may have a plan
  // that would never finish.
  Contest(const Job& job, const Machine& machine, double max_elements, int ranks, bool forecast)
      : job_(job),
        machine_(machine),
        max_elements_(max_elements),
        ranks_(ranks),
        forecast_(forecast) {}

  // Adds the tree in stages, and in slices too if it has any.
  void enter(const Tree& tree);

  // The sketched time of the best entry in slices, and of the best in stages. HUGE_VAL if none.
  double sliced_seconds() const { return sliced_seconds_; }
  double staged_seconds() const { return staged_seconds_; }

  // The sketched time of the best entry that has room for its intermediates.
  double seconds_to_beat() const { return seconds_to_beat_; }

  // Whether some tree has a result of over `max_elements`.
  bool spills() const;

  // Once a plan fits, no entry is begun after `last_call`, nor slices that can gain no more than
  // `negligible_seconds`. Throws BudgetError if no entry fits.
  Schedule winner(const Deadline& deadline, const Deadline& last_call, double negligible_seconds);

 private:
  // A tree to run slice by slice, or in stages if it has no slices.
  struct Entry {
    Tree tree;
    double least_seconds;  // no plan of the tree is faster
    double seconds;        // as sketched
    double largest_bytes;  // of the tree's intermediates without slices

    bool is_sliced() const { return !tree.sliced.empty(); }
  };

  void add(Entry entry);
  bool spills(const Entry& entry) const;
  bool has_room(const Entry& entry) const;
  bool has_wide_labels() const;
  bool may_run(const Entry& entry) const;
  [[noreturn]] void refuse(const std::vector<const Entry*>& unfit, const Deadline& deadline) const;

  const Job& job_;
  const Machine& machine_;
  double max_elements_;
  int ranks_;
  bool forecast_;
  std::vector<Entry> entries_;
  double sliced_seconds_ = HUGE_VAL;
  double staged_seconds_ = HUGE_VAL;
  double seconds_to_beat_ = HUGE_VAL;
};

// A step holds two operands and a result at once.
inline constexpr double tensors_at_once = 3;

inline bool has_countless_slices(const Job& job, const Tree& tree) {
  return job.expression.volume(tree.sliced) > size_limit;
}

// Throws the Shortage for a job that needs stages, whose intermediates of `bytes` find no room.
[[noreturn]] void refuse_for_scratch(const Machine& machine, double bytes);

// Throws the BudgetError for a job that no machine would finish, since its best tree `reason`.
[[noreturn]] void refuse_endless(
    const Job& job, const Tree& tree, const Machine& machine,
    std::string_view reason = "has over 2^61 slices within the budgets");

}  // namespace einfold
