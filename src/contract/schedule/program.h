// What the executor runs: for each stage a loop nest around one body of copies and kernels, with
// every buffer's offset decided. Loops are never unrolled.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "contract/schedule/cost.h"
#include "contract/schedule/packing.h"
#include "contract/schedule/stripe_layout.h"
#include "runtime/allowance.h"

namespace einfold {

inline constexpr int no_buffer = -1;

struct Buffer {
  Index offset = 0;  // in the device's arena
  Index slot_bytes = 0;
  int slots = 1;
  int depth = 0;  // the slot advances when any of the outermost `depth` loops moves

  Index end() const { return offset + (slot_bytes * slots); }
};

// One label of an operation. Under a loop, the last block may be shorter than `extent`.
struct Dimension {
  Index extent;
  int loop = -1;
};

// A tile that an operation reads or writes, in a buffer or else in a storage. With strides, the
// tile is a moving window on a whole tensor. Without, the tile is dense.
struct Access : Strided<InNumberedStorage> {
  int buffer = no_buffer;
  Index part_stride = 0;          // in bytes, from one device's partial result to the next
  std::vector<int> dimensions{};  // outermost first

  bool used() const { return buffer != no_buffer || storage >= 0; }
};

// A wait for the latest earlier run of operation `op`. With a `buffer`, the wait is for the latest
// run that used the buffer's current slot.
struct Wait {
  int op;
  int buffer = no_buffer;
};

enum class OpKind : std::uint8_t { load, store, kernel, chain };

// One step of a chain. It multiplies the fibres of the step before by rows of a dense tile, if it
// has one, and sums those that agree in the operation's first `sparse_labels` dimensions.
struct Level {
  Access factor{};
  Access result{};  // the row of the first fibre; unused in the last level, which writes c
  int sparse_labels = 0;
  Index most_fibres = size_limit;  // of the result, in one chunk
};

// In a chain's operation, a is the sparse operand, whose labels are the first dimensions. The
// buffer b holds one chunk's tree of fibres, and then the trees that are kept.
struct ChainLevels {
  std::vector<Level> levels{};
  Index chunk_bytes = 0;
  int lasting_loops = 0;  // trees are kept until one of so many outermost loops moves
  bool conjugates = false;
};

// c = operation(a, b). A load or a store copies a to c.
struct Op {
  OpKind kind = OpKind::kernel;
  einfold_operation operation = EINFOLD_CONVERT;
  QueueKind queue = QueueKind::compute;
  int depth = 0;             // runs when any of the outermost `depth` loops has moved
  bool at_unit_end = false;  // runs only in the last iteration of each unit instead
  bool accumulates = false;  // adds to c in all but the first iteration of a unit
  std::vector<Dimension> dimensions{};
  Access a{}, b{}, c{};
  Index workspace_bytes = 0;
  std::vector<Wait> waits{};

  // For each of the ordered loops' diagonals, or none. Their labels are places in `dimensions`.
  std::vector<SymmetricSplit> splits{};

  // The operation is left out while two of these loops are at the same block.
  std::vector<LoopPair> unequal{};

  ChainLevels chain{};

  bool is_transfer() const { return kind == OpKind::load || kind == OpKind::store; }

  // Calls visit(access, is_written) for each tile, used or not.
  template <class Visit>
  void for_each_access(const Visit& visit) const {
    visit(a, false);
    visit(b, kind == OpKind::chain);
    visit(c, true);
    for (const Level& level : chain.levels) {
      visit(level.factor, false);
      visit(level.result, true);
    }
  }

  // Whether this is the product of a real tensor and a complex one.
  bool has_real_factor() const { return operation == EINFOLD_PRODUCT && a.dtype != b.dtype; }
};

struct Stage {
  Tiling tiling;
  Cost cost;
  std::vector<Buffer> buffers{};
  std::vector<Op> ops{};
  Index workspace_offset = 0;
  Index arena_bytes = 0;        // the workspace included
  std::vector<double> paces{};  // see TilingModel::paces()
  OrderedLoops ordered{};

  // For the report.
  int steps = 0;
  DeviceId result_home{};
  bool result_in_output = false;
  Labels result_labels{};
  std::vector<StepCost> profile{};
};

// What the planner chose for one stage. A checkpoint stores the choices, so that no later change of
// the search or of the model can alter the stage.
struct StageChoices {
  Piece piece{};
  Tiling tiling{};
  Limits limits{};
  int devices = 1;
  int parts = 1;

  // Modelled times of the whole stage and of one save. Together they fix the length of a portion.
  double seconds = 0;
  double pause_seconds = 0;
};

struct ProgramChoices {
  int threads = 1;
  Index working_bytes = 0;
  Index data_bytes = 0;  // of the checkpoint's file
  std::vector<StageChoices> stages{};
};

struct Program {
  std::vector<DeviceId> devices{};  // the devices that get work
  int threads = 1;
  bool allow_tf32 = false;
  std::vector<Stage> stages{};

  Index arena_bytes = 0;                       // on each device
  std::array<Index, tier_count> tier_bytes{};  // for the GPUs, the most on any one
  StripeLayout stripes{};
  std::vector<PackedIntermediate> packed{};
  StagingShape staging_in{};
  StagingShape staging_out{};
  std::string scratch{};
  std::optional<SliceRange> slice_range{};  // restricts the first stage to these slices
  ProgramChoices choices{};                 // only for a durable Machine

  bool on_cpu() const { return devices.front().is_cpu(); }
  bool uses_symmetry() const;
  Index rest(Tier place) const { return tier_bytes[static_cast<size_t>(place)]; }
  Index device_bytes() const { return on_cpu() ? 0 : arena_bytes + rest(Tier::device); }
  Index rest_on(int device) const {
    return stripes.tensors.empty() ? rest(Tier::device) : stripes.device_bytes[device];
  }
  Index device_bytes(int device) const { return on_cpu() ? 0 : arena_bytes + rest_on(device); }
  Index host_bytes() const {
    const Index staging = (staging_in.bytes() + staging_out.bytes()) * count_of(devices);
    return rest(Tier::host) + (on_cpu() ? arena_bytes : staging);
  }
};

// The stride of each of the operation's dimensions in a tile of these extents, or 0.
std::vector<Index> strides_in(const Access& access, std::span<const Index> extents);

// The axes of an operation on tiles of these extents, one for each dimension.
Axes axes_of(const Op& op, std::span<const Index> extents);

// The extents of the operation's largest tile.
std::vector<Index> full_extents(const Op& op);

KernelSpec kernel_spec(const Op& op, std::span<const Index> extents, int threads, bool allow_tf32);
KernelSpec kernel_spec_over(const Op& op, Axes axes, int threads, bool allow_tf32);

}  // namespace einfold
