#include "einfold/ranks.hpp"

#include "base/errors.h"
#include "machine/settings.h"
#include "ranks/join.h"
#include "ranks/launcher.h"
#include "runtime/box.h"

namespace einfold {

Ranks::Ranks(const Options& options) : group_(join_group(resolve_settings(options)->comm)) {}

std::optional<int> Ranks::launched_as() {
  const std::optional<Launcher> launcher = find_launcher();
  if (!launcher || launcher->size == 1 || (launcher->size == 0 && launcher->is_slurm)) return {};
  return launcher->rank;
}

int Ranks::rank() const { return group_->rank(); }
int Ranks::size() const { return group_->size(); }

void Ranks::together(const std::function<void()>& work) const { group_->together(work); }

Tensor Ranks::stack(Tensor block, int axis) const {
  together([&] {
    const int dimensions = count_of(block.shape);
    if (axis < -dimensions || axis >= dimensions) {
      fail_value("a block of shape ", format_shape(block.shape), " has no axis ", axis, ".");
    }
    const int along = axis < 0 ? axis + dimensions : axis;
    std::vector<std::string> extents;
    for (const Index extent : block.shape) {
      extents.push_back(count_of(extents) == along ? "any" : concat(extent));
    }
    group_->require_same("their blocks", concat("shape (", join(extents, ", "), ")"));
    block.whole_shape = block.shape;
    block.whole_shape[along] = 0;
    block.origin.assign(dimensions, 0);
    const std::vector<Index> lengths = group_->gather(block.shape[along]);
    for (int other = 0; other < size(); ++other) {
      if (other == rank()) block.origin[along] = block.whole_shape[along];
      block.whole_shape[along] += lengths[other];
    }
  });
  return block;
}

Tensor Ranks::block_of(const std::vector<std::int64_t>& whole_shape, DType dtype) const {
  checked_volume(whole_shape, size_of(dtype), "the whole tensor");
  const Box block = default_block(whole_shape, rank(), size());
  return {
      .dtype = dtype, .shape = block.extents, .whole_shape = whole_shape, .origin = block.origin};
}

}  // namespace einfold
