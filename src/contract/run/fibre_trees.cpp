#include "contract/run/fibre_trees.h"

#include <cstring>

#include "device/cpu/convert.h"

namespace einfold {
namespace {

constexpr Index tree_alignment = 16;

template <class Real>
void negate_imaginary_parts(std::byte* values, Index count) {
  auto* parts = reinterpret_cast<Real*>(values);
  for (Index i = 0; i < count; ++i) parts[(2 * i) + 1] = -parts[(2 * i) + 1];
}

}  // namespace

TreeWriter::TreeWriter(const SparseArray& array, const TreeForm& form, const SparseBox& box)
    : array_(array),
      form_(form),
      box_(box),
      cursor_(array),
      reaches_(box.extents.size() + 1),
      new_tiers_(box.extents.size() + 1),
      new_bytes_(box.extents.size() + 1, size_of(form.dtype)),
      padding_(tree_alignment),
      position_(box.first),
      fibres_(form.tiers.size()) {
  for (int label = count_of(box.extents) - 1; label >= 0; --label)
    reaches_[label] = reaches_[label + 1] + ((box.extents[label] - 1) * box.strides[label]);
  for (int tier = 0; tier < count_of(form.tiers); ++tier) {
    const Index arrays = form.tiers[tier].lists() + (has_starts(tier) ? 1 : 0);
    padding_ += arrays * tree_alignment;
    for (int change = 0; change <= form.tiers[tier].labels; ++change) {
      ++new_tiers_[change];
      new_bytes_[change] += arrays * size_of(form.index_type);
    }
  }
}

Index TreeWriter::least_bytes() const { return padding_ + new_bytes_.front(); }

// Calls visit(change, indices, entry) for the box's entries from the position on, until that
// returns false. `change` is 0 at first, and then 1 + the first label whose index has changed.
// Entries outside the box cost one search for each run of them.
template <class Visit>
void TreeWriter::scan(const Visit& visit) {
  const int last = count_of(box_.extents) - 1;
  const Index words = array_.entry_words();
  const Index* strides = box_.strides.data();
  const Index* reaches = reaches_.data();
  std::array<Index, max_axes + 1> indices{};
  std::array<Index, max_axes + 2> origins{box_.first};  // of the latest fibre along each label
  int known = 0;                                        // the innermost of them that is valid
  int change = 0;
  for (Index next = position_;;) {
    const std::span<const SparseArray::Word> run = cursor_.seek_run(next);
    if (run.empty()) return;
    for (const Index* entry = run.data(); entry != run.data() + run.size(); entry += words) {
      int label = known;
      while (*entry - origins[label] > reaches[label]) {
        if (label-- == 0) return;
      }
      change = std::min(change, label + 1);
      Index rest = *entry - origins[label];
      for (;; ++label) {
        indices[label] = strides[label] == 1 ? rest : rest / strides[label];
        rest -= indices[label] * strides[label];
        if (label == last || rest > reaches[label + 1]) break;
        origins[label + 1] = *entry - rest;
      }
      known = label;
      next = *entry + (rest == 0 ? 1 : strides[label] - rest);
      if (rest != 0) break;
      if (!visit(std::exchange(change, last + 1), indices.data(), entry)) return;
    }
  }
}

Index TreeWriter::measure(Index room) {
  const int tiers = count_of(fibres_);
  std::ranges::fill(fibres_, 0);
  std::vector<Index> whole = fibres_;  // the counts before the last tier's latest fibre
  Index whole_end = 0;
  Index left = room - padding_;
  bool splits_fibre = false;
  end_ = box_.first + reaches_.front() + 1;
  scan([&](int change, const Index* /*indices*/, const Index* entry) {
    const int begun = new_tiers_[change];
    left -= new_bytes_[change];
    bool fits = left >= 0;
    for (int tier = 1; tier < begun; ++tier) fits &= fibres_[tier] < form_.tiers[tier].most_fibres;
    if (!fits) {
      end_ = *entry;
      splits_fibre = begun < tiers;
      return false;
    }
    if (begun == tiers) whole_end = *entry;
    for (int tier = 0; tier < begun; ++tier) {
      if (begun == tiers) whole[tier] = fibres_[tier];
      ++fibres_[tier];
    }
    return true;
  });
  // A fibre that one chunk has whole is written once, and not added to.
  if (splits_fibre && 2 * whole.front() >= fibres_.front()) {
    fibres_ = whole;
    end_ = whole_end;
  }
  if (fibres_.front() > 0) return lay_out(nullptr, nullptr);
  if (left < 0) fail_internal("a tree of fibres has no room for one entry");
  position_ = end_;
  return 0;
}

Index TreeWriter::lay_out(const std::byte* start, FibreTree* tree) const {
  Index bytes = round_up(fibres_.front() * size_of(form_.dtype), tree_alignment);
  const auto place = [&](Index count) -> const void* {
    const Index offset = bytes;
    bytes += round_up(count * size_of(form_.index_type), tree_alignment);
    return tree == nullptr ? nullptr : start + offset;
  };
  for (int i = 0; i < count_of(fibres_); ++i) {
    FibreTree::Tier tier{fibres_[i]};
    if (has_starts(i)) tier.starts = place(tier.fibres + 1);
    for (int list = 0; list < form_.tiers[i].lists(); ++list)
      tier.coordinates.at(list) = place(tier.fibres);
    if (tree != nullptr) tree->tiers.push_back(tier);
  }
  return bytes;
}

template <class Integer>
void TreeWriter::fill(const FibreTree& tree, std::byte* host, const std::byte* device, Span& rows) {
  struct Target {
    const TreeForm::Tier& form;
    Integer* starts;
    std::array<Integer*, max_coordinates> coordinates{};
    Index written = 0;
  };
  const auto on_host = [&](const void* address) {
    return address == nullptr ? nullptr
                              : reinterpret_cast<Integer*>(
                                    host + (static_cast<const std::byte*>(address) - device));
  };
  std::vector<Target> targets;
  for (size_t i = 0; i < tree.tiers.size(); ++i) {
    Target& target = targets.emplace_back(Target{form_.tiers[i], on_host(tree.tiers[i].starts)});
    std::ranges::transform(tree.tiers[i].coordinates, target.coordinates.begin(), on_host);
    if (target.starts != nullptr) target.starts[fibres_[i]] = static_cast<Integer>(fibres_[i - 1]);
  }
  const cpu::RowConverter convert = cpu::row_converter(array_.dtype(), form_.dtype);
  const Index size = size_of(form_.dtype);
  const Index copied = array_.dtype() == form_.dtype ? size : 0;
  const Index entries = fibres_.front();
  scan([&](int change, const Index* indices, const Index* entry) {
    std::byte* value = host + (targets.front().written * size);
    if (copied == 8) {
      std::memcpy(value, entry + 1, 8);
    } else if (copied == 4) {
      std::memcpy(value, entry + 1, 4);
    } else {
      convert(reinterpret_cast<const std::byte*>(entry + 1), 1, value, 1, 1);
    }
    if (change == 0) rows.begin = indices[0];
    rows.end = indices[0] + 1;
    for (int tier = 0, begun = new_tiers_[change]; tier < begun; ++tier) {
      Target& target = targets[tier];
      const Index at = target.written++;
      if (target.starts != nullptr)
        target.starts[at] = static_cast<Integer>(targets[tier - 1].written - 1);
      const auto& [labels, most_fibres, coordinates, weights] = target.form;
      if (weights.empty()) {
        for (size_t i = 0; i < coordinates.size(); ++i)
          target.coordinates[i][at] = static_cast<Integer>(indices[coordinates[i]]);
        continue;
      }
      Index offset = 0;
      for (size_t i = 0; i < weights.size(); ++i) offset += indices[coordinates[i]] * weights[i];
      target.coordinates[0][at] = static_cast<Integer>(offset);
    }
    return targets.front().written < entries;
  });
}

FibreTree TreeWriter::write(std::byte* host, const std::byte* device) {
  FibreTree tree{.values = device};
  lay_out(device, &tree);
  Span rows;
  form_.index_type == DType::int32 ? fill<std::int32_t>(tree, host, device, rows)
                                   : fill<std::int64_t>(tree, host, device, rows);
  if (form_.conjugates) {
    form_.dtype == DType::complex64 ? negate_imaginary_parts<float>(host, fibres_.front())
                                    : negate_imaginary_parts<double>(host, fibres_.front());
  }
  const int labels = form_.tiers.back().labels;
  tree.rows = labels == 0 ? Span{0, 1} : rows;
  tree.fills_rows = labels <= 1 && fibres_.back() == tree.rows.size();
  position_ = end_;
  return tree;
}

}  // namespace einfold
