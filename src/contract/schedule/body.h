// What a tiling means for each value of a piece: when the value is computed, and in which buffer.
// The cost model and the lowering both read Body, so the two cannot disagree.
#pragma once

#include "contract/schedule/chain.h"
#include "contract/schedule/ordered_loops.h"
#include "contract/schedule/piece.h"
#include "contract/schedule/symmetric_split.h"
#include "contract/schedule/tiling.h"
#include "machine/machine.h"

namespace einfold {

// A piece with all that is needed to judge a tiling of it.
struct Problem {
  const Piece& piece;
  const std::vector<Index>& extents;
  const Machine& machine;
  DType work_type;
  Limits limits;
};

// The groups of the result's labels whose loops may be ordered.
std::span<const LabelGroup> orderable_groups(const Problem& problem);

// How a value gets from or to its home.
enum class Route : std::uint8_t {
  none,       // an intermediate has no home
  direct,     // kernels access the home itself
  converted,  // a kernel copies between the home and a buffer
  copied,     // a load or a store copies between the home and a buffer
  listed,     // a chain puts the entries of a sparse operand into a buffer, as trees of fibres
};

struct Placement {
  Route route = Route::none;
  DType dtype{};  // as kernels see the value: the work type, or a narrower one

  // The value depends on the first `depth` loops, and is recomputed only when one of them moves.
  int depth = 0;
  bool whole = false;  // a small input that is loaded once, although its labels are looped

  // Set if the result updates a home that kernels cannot address. Half of each slot then holds the
  // sum, and half the home's old tile.
  bool paired = false;

  // Of the result: each slot also holds this many images of the tile, on their way to the home.
  int images = 0;

  double elements = 0;    // of the largest tile
  double slot_bytes = 0;  // 0 without a buffer
  int slots = 1;
  int position = 0;  // in the body
  int first = 0;     // the first position of the body at which the buffer is live
  int last = 0;      // the last such position

  int tiles() const { return 1 + images + (paired ? 1 : 0); }  // in each slot
  int made_at() const { return whole ? 0 : depth; }
};

class Body {
 public:
  explicit Body(const Problem& problem);

  // Places all values for `tiling`. The search calls this thousands of times, so it reuses memory.
  void arrange(const Tiling& tiling);

  const std::vector<int>& order() const { return order_; }
  const Placement& operator[](int value) const { return placements_[value]; }
  int loop_of(Label label) const { return loop_of_[label]; }  // -1 if the label is not looped
  int parts() const { return parts_; }                        // devices that share each unit
  int devices() const { return devices_; }                    // devices that get work
  double full_elements(int value) const { return full_elements_[value]; }

  // If this type is wider than the work type, the result's tiles are added in a buffer of it.
  DType total_type() const { return total_type_; }
  double total_bytes() const { return total_bytes_; }  // 0 without that buffer

  const OrderedLoops& ordered() const { return ordered_; }
  bool stores_images() const;  // of the result's tiles, in place of those that are not visited

  // How a step computes, or a load fetches, only the distinct blocks of its tile. It has no groups
  // if that cannot pay.
  SymmetricSplit split_of(int value, const Diagonal& diagonal = {}) const;
  double seconds_with(int index, const SymmetricSplit& split) const;
  std::span<const Index> tile_extents() const { return tile_extents_; }  // of each label

  const std::vector<Chain>& chains() const { return chains_; }

  double peak_bytes() const { return peak_bytes_; }
  double live_bytes(int value) const { return live_[placements_[value].position]; }

 private:
  bool may_split(int index) const;
  DType operand_type(const Value& step, int operand) const;
  bool rounds_at_once(const Tiling& tiling) const;
  double volume_outside(int value, const Labels& labels) const;
  Route route_of(const Value& value, DType dtype) const;
  void deal(const Tiling& tiling);
  void size_value(int index, const Tiling& tiling);
  bool is_deep_product(double tiles) const;
  void size_total(const Tiling& tiling);
  void sink_large_values(double max_bytes);
  void size_chains(const Tiling& tiling);
  void sort_by_depth(int loops);
  void find_lifetimes();
  void extend_lifetimes(const Chain& chain);

  const Problem& problem_;
  std::vector<double> full_elements_;
  std::vector<DType> types_;  // of the values, if the result is kept in the work type
  std::vector<Route> routes_;
  std::vector<Chain> chains_;
  double whole_elements_ = 0;

  std::vector<Placement> placements_;
  std::vector<int> order_;
  std::vector<int> loop_of_;
  Labels looped_;
  std::vector<Index> tile_extents_;
  std::vector<int> depth_starts_;
  std::vector<double> live_;  // bytes, at each position of the body
  OrderedLoops ordered_;
  int parts_ = 1;
  int devices_ = 1;
  DType total_type_{};
  double total_bytes_ = 0;
  double peak_bytes_ = 0;
};

// Large buffers are aligned for vector loads and vendors' libraries. Small ones must pack tightly.
constexpr Index buffer_alignment(double bytes) { return bytes >= 4096 ? 256 : 16; }

}  // namespace einfold
