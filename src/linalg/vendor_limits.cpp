#include "linalg/vendor_limits.h"

#include <algorithm>

#include "base/shortage.h"
#include "base/text.h"

namespace einfold::linalg {

void VendorLimits::check(Dense routine, Index elements) const {
  if (revision_ == 0) return;
  const std::scoped_lock lock(mutex_);
  const auto found = limits_.find(routine);
  if (found != limits_.end() && elements > found->second.most_elements)
    throw Shortage(Tier::device, found->second.message, 0, 0);
}

// Queries are cheap, so other sizes are simply asked about.
void VendorLimits::refuse_query(const DenseCall& call, const SizeRefusal& refusal) {
  learn(call, refusal, size_limit);
  throw Shortage(Tier::device, refusal.what(), 0, 0);
}

// Each try costs a part of a run, so the next is at most half as large.
void VendorLimits::learn_from_launch(const DenseCall& call, const SizeRefusal& refusal) {
  Index elements = 0;
  for (const DenseOperand& operand : call.operands)
    elements = std::max(elements, operand.rows * operand.columns * call.members);
  learn(call, refusal, elements / 2);
}

void VendorLimits::learn(const DenseCall& call, const SizeRefusal& refusal, Index most_elements) {
  const std::scoped_lock lock(mutex_);
  Limit& limit = limits_[call.routine];
  if (!limit.note.empty() && limit.most_elements <= most_elements) return;
  if (limit.note.empty()) limit.note = concat(describe(call), ", refused by the vendor");
  limit.message = refusal.what();
  limit.most_elements = most_elements;
  ++revision_;
}

std::vector<std::string> VendorLimits::notes() const {
  if (revision_ == 0) return {};
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> notes;
  notes.reserve(limits_.size());
  for (const auto& [routine, limit] : limits_) notes.push_back(limit.note);
  return notes;
}

}  // namespace einfold::linalg
