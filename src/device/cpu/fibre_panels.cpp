#include <cstring>

#include "device/cpu/block_product.h"
#include "device/cpu/fibre_part.h"
#include "device/cpu/kernels.h"
#include "device/cpu/packed_product.h"

namespace einfold::cpu {
namespace {

// As for the packed product: a panel of b stays in the L1 cache.
constexpr Index most_gathered_terms = 256;

// The dense product of one parent with so many terms. Their strides only keep them apart.
KernelSpec spec_of_parent(const FibreProduct& product, const Groups& groups, Index terms) {
  KernelSpec spec{.input_type = product.dtype,
                  .output_type = product.dtype,
                  .axes = groups.m,
                  .workspace_bytes = product.workspace_bytes};
  spec.axes.insert(spec.axes.end(), groups.n.begin(), groups.n.end());
  spec.axes.push_back({std::clamp<Index>(terms, 2, most_gathered_terms), GiB, GiB, 0});
  return spec;
}

// Packs a box of one operand's lines as [panel][term][line], for any list of terms.
class Gatherer {
 public:
  // The last line is repeated up to a multiple of `unit`, as the packed product does.
  Gatherer(const Blocking& cut, const Boxes& lines, Index Offsets::* tensor, Index panel,
           Index unit)
      : isa_(cut.isa) {
    const Index bytes = cut.element_bytes;
    for (int shape = 0; shape < lines.shape_count(); ++shape) {
      std::vector<Offsets> positions = positions_of(lines.shape(shape));
      positions.resize(round_up(count_of(positions), unit), Offsets(positions.back()));
      Moves moves;
      for (Index i = 0; i < count_of(positions); ++i) {
        moves.push_back({positions[i].*tensor * bytes,
                         ((i / panel * panel * cut.k.volume()) + (i % panel)) * bytes});
      }
      pieces_.push_back(join_pieces(moves, bytes, isa_->vector_bytes, false));
    }
  }

  void operator()(const std::byte* source, int shape, std::span<const Move> terms,
                  std::byte* target) const {
    for (size_t size = 0; size < pieces_[shape].size(); ++size) {
      const std::span<const Move> pieces = pieces_[shape][size];
      if (pieces.empty()) continue;
      isa_->copy[size](source, target,
                       pieces.size() < 4 ? MoveLists{terms, pieces} : MoveLists{pieces, terms});
    }
  }

 private:
  const Isa* isa_;
  std::vector<Pieces> pieces_;
};

class FibrePanels {
 public:
  FibrePanels(const FibreProduct& product, Groups groups, Index most_children)
      : product_(product),
        groups_(std::move(groups)),
        cut_(spec_of_parent(product, groups_, most_children * volume_of(groups_.k))),
        rows_(cut_, cut_.m, &Offsets::a, cut_.panel_rows, cut_.kernels->vector_rows),
        columns_(cut_, cut_.n, &Offsets::b, cut_.panel_columns, 1),
        multiply_(cut_) {}

  void operator()(std::byte* c, Index first_child, Index children) {
    const Index terms = children * volume_of(groups_.k);
    const Index blocks = ceil_div(terms, cut_.k.volume());
    for (Index block = 0; block < blocks; ++block) {
      const Index first = share_begin(terms, blocks, block);
      list_terms(first_child, first, share_begin(terms, blocks, block + 1) - first);
      Odometer batch(groups_.batch);
      for (Index left = volume_of(groups_.batch); left > 0; --left, batch.advance())
        multiply_terms(*batch, c, block > 0 || product_.accumulate);
    }
  }

 private:
  // A term is a child and a position of the summed axes.
  void list_terms(Index first_child, Index first, Index count) {
    const Index positions = volume_of(groups_.k);
    const Index bytes = cut_.element_bytes;
    std::array<Index, most_gathered_terms + 1> in_b;
    first_child += first / positions;
    const auto children = static_cast<size_t>(ceil_div((first % positions) + count, positions));
    find_offsets(product_.in_b, product_.index_type, first_child, {in_b.data(), children});
    Moves& of_a = cut_.swapped ? column_terms_ : row_terms_;
    Moves& of_b = cut_.swapped ? row_terms_ : column_terms_;
    const Index a_step = (cut_.swapped ? cut_.panel_columns : cut_.panel_rows) * bytes;
    const Index b_step = (cut_.swapped ? cut_.panel_rows : cut_.panel_columns) * bytes;
    of_a.resize(count);
    of_b.resize(count);
    Index position = first % positions;
    Odometer at(groups_.k, position);
    for (Index term = 0, child = 0; term < count; ++term, at.advance()) {
      of_a[term] = {(((first_child + child) * product_.a_stride) + at->a) * bytes, term * a_step};
      of_b[term] = {(in_b[child] + at->b) * bytes, term * b_step};
      if (++position == positions) position = 0, ++child;
    }
  }

  void multiply_terms(const Offsets& batch, std::byte* c, bool accumulate) {
    const Index bytes = cut_.element_bytes;
    const auto* a = static_cast<const std::byte*>(product_.a) + (batch.a * bytes);
    const auto* b = static_cast<const std::byte*>(product_.b) + (batch.b * bytes);
    if (cut_.swapped) std::swap(a, b);
    auto* packed_a = static_cast<std::byte*>(product_.workspace);
    packed_a = cut_.packs_on_stack()
                   ? stack_.data()
                   : packed_a + (-reinterpret_cast<std::uintptr_t>(packed_a) % line_bytes);
    std::byte* packed_b = packed_a + cut_.a_bytes();
    for (Index j = 0; j < cut_.n.count(); ++j) {
      const Boxes::Box n = cut_.n[j];
      columns_(b + (n.origin.b * bytes), n.shape, column_terms_, packed_b);
      for (Index i = 0; i < cut_.m.count(); ++i) {
        const Boxes::Box m = cut_.m[i];
        if (j == 0 || cut_.m.count() > 1)
          rows_(a + (m.origin.a * bytes), m.shape, row_terms_, packed_a);
        multiply_({packed_a, packed_b, c + ((batch.c + m.origin.c + n.origin.c) * bytes), 0,
                   m.shape, n.shape, 0, accumulate},
                  count_of(row_terms_), {});
      }
    }
  }

  alignas(line_bytes) std::array<std::byte, stack_packing_bytes> stack_;
  const FibreProduct& product_;
  Groups groups_;
  Blocking cut_;
  Gatherer rows_, columns_;
  BlockProduct multiply_;
  Moves row_terms_, column_terms_;
};

}  // namespace

bool fills_panels(const FibreProduct& product) {
  const Groups groups = group_axes(product.axes);
  const Index m = volume_of(groups.m);
  const Index n = volume_of(groups.n);
  // A contiguous axis that all three tensors have is better run along than stepped over.
  const bool has_shared_row = std::ranges::any_of(groups.batch, [](const Axis& axis) {
    return axis.a == 1 && axis.b == 1 && axis.extent >= 8;
  });
  return product.b != nullptr && std::min(m, n) >= 4 && m * n >= 64 && !has_shared_row;
}

Index panel_bytes(const FibreProduct& product) {
  return packing_bytes(spec_of_parent(product, group_axes(product.axes), most_gathered_terms));
}

void multiply_fibre_panels(const FibrePart& part) {
  const FibreProduct& product = part.product;
  Index most_children = 0;
  for (Index parent = part.first_parent; parent < part.end_parent; ++parent)
    most_children = std::max(most_children, part.start(parent + 1) - part.start(parent));
  FibrePanels multiply(product, group_axes(product.axes), most_children);
  Routine zero;
  for (Index parent = part.first_parent; parent < part.end_parent; ++parent) {
    Index offset = 0;
    find_offsets(product.in_c, product.index_type, parent, {&offset, 1});
    auto* c = static_cast<std::byte*>(product.c) + (offset * size_of(product.dtype));
    const Index children = part.start(parent + 1) - part.start(parent);
    multiply(c, part.start(parent), children);
    if (children > 0 || product.accumulate) continue;
    if (!zero) {
      Axes kept;
      for (const Axis& axis : product.axes) {
        if (axis.c != 0) kept.push_back({axis.extent, 0, 0, axis.c});
      }
      zero = make_routine({EINFOLD_ZERO, product.dtype, product.dtype, simplify(kept)});
    }
    zero({nullptr, nullptr, c, nullptr, 0});
  }
}

}  // namespace einfold::cpu
