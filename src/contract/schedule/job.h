// One einsum as the planner sees it: the expression, and where its tensors live. No addresses.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/shortage.h"
#include "contract/schedule/slice_range.h"
#include "device/device.h"
#include "expr/sparsity.h"
#include "expr/symmetry.h"
#include "runtime/strided.h"

namespace einfold {

// How the result gets into the output. The factors themselves are given to each run.
enum class Update : std::uint8_t {
  plain,   // out = result
  scaled,  // out = alpha * result
  added,   // out = alpha * result + beta * out
};

// A plan names storages by number, so that it serves any data.
struct InNumberedStorage {
  DeviceId where{};  // Place::file for a file
  int storage = -1;
  Index offset = 0;  // in bytes
};

// How a home holds only the distinct elements. It counts as a file, since no kernel can address it.
struct PackedLayout {
  std::vector<LabelGroup> groups;  // the indices of an element that is kept do not rise along one
  bool in_file;
  bool exchanges_groups = false;
  Index tier_offset = 0;  // of an intermediate's data, in bytes
};

// Where a tensor is stored between stages. It has a stride for each of the tensor's labels, or none
// while that is undecided.
struct Home : Strided<InNumberedStorage> {
  Home() = default;
  Home(DeviceId place, DType type, int number = -1, Index start = 0, Shape steps = {})
      : Strided{{place, number, start}, type, std::move(steps)} {}

  bool conjugated = false;        // of an operand
  Update update = Update::plain;  // of the output

  // Set for a caller's store, which counts as a file: (stride, chunk extent) of each chunked axis.
  std::optional<std::vector<std::pair<Index, Index>>> store_chunks{};

  std::optional<PackedLayout> packing{};

  bool is_file() const { return where.place == Place::file; }
  // A store may be write-only, or round what it is given.
  bool can_hold_intermediates() const { return update != Update::added && !store_chunks; }
  Index chunk_along(int axis) const {
    if (!store_chunks) return 1;
    for (const auto& [stride, extent] : *store_chunks) {
      if (stride == strides[axis]) return extent;
    }
    return 1;
  }
};

// An operand that shares memory, or a file, with the output.
struct Overlap {
  int operand;
  bool same_origin;  // both have the same start address and element size

  bool operator==(const Overlap&) const = default;
};

struct ProgramChoices;

struct Job {
  Expression expression;
  DType work_type = DType::float64;  // of every sum and intermediate
  std::vector<Home> operands{};
  Home output{};
  std::vector<Overlap> overlaps{};
  bool may_overwrite = false;
  bool allow_tf32 = false;
  bool widens_sums = true;  // false only to find the plan of a version 1 checkpoint again

  // Whether steps may read operands that are narrower than the work type without widening them:
  // float16 and bfloat16 on a GPU, and a real factor of a complex product.
  bool keeps_operand_types = false;

  // The tree's sliced labels are binding, not a hint: the tree runs as one stage, slice by slice.
  bool keeps_slices = false;

  // The labels that the caller has sliced, and which of their slices to sum if not all.
  Labels given_slices{};
  std::optional<SliceRange> slice_range{};

  // For each operand, or empty if nothing is known that could make a value symmetric.
  std::vector<OperandSymmetry> symmetries{};

  // The sparse operands, and once the tree is known, how many of its steps follow their fibres.
  std::vector<Sparsity> sparse{};
  std::vector<int> chain_steps{};

  std::shared_ptr<const ProgramChoices> choices{};  // from a checkpoint; replaces the search

  bool is_sparse(int operand) const {
    return std::ranges::find(sparse, operand, &Sparsity::operand) != sparse.end();
  }

  double bytes_of(const Labels& labels) const {  // of an intermediate
    return expression.volume(labels) * static_cast<double>(size_of(work_type));
  }

  // Storages are numbered: the operands, the output, one for each Tier of intermediates, and then
  // one for each intermediate that is striped over the GPUs, and for each that is packed.
  int output_storage() const { return count_of(operands); }
  int tier_storage(Tier tier) const { return output_storage() + 1 + static_cast<int>(tier); }
  int striped_storage(int tensor) const { return output_storage() + 1 + tier_count + tensor; }
};

}  // namespace einfold
