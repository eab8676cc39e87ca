#include "contract/run/chain_runner.h"

#include <ranges>

#include "device/fibres.h"

namespace einfold {
namespace {

// About what the host holds for each kept tile or tree.
constexpr Index record_bytes = 512;

// A few entries leave no spare memory worth counting.
constexpr Index least_runner_bytes = 8 * KiB;

TreeForm::Tier tier_for(int labels, Index most_fibres, const SparseStrides& sparse) {
  return {labels, most_fibres, sparse.labels, sparse.needs_offsets() ? sparse.strides : Shape{}};
}

void point_at(const FibreTree::Tier& tier, Addressing& addressing) {
  for (int i = 0; i < addressing.count; ++i)
    addressing.coordinates[i].indices = tier.coordinates[i];
}

}  // namespace

ChainRunner::ChainRunner(const Op& op, const Program& program, const SparseArray& array,
                         QueueSet& queues, std::span<std::byte> trees)
    : op_(op),
      program_(program),
      array_(array),
      queues_(queues),
      queue_(queues.queue(op.queue)),
      trees_(trees),
      host_bytes_(
          std::max(array.spare_bytes() / (2 * std::ssize(program.devices)), least_runner_bytes)) {}

const ChainRunner::Variant& ChainRunner::variant_for(std::span<const Index> extents) {
  for (const Variant& variant : variants_) {
    if (std::ranges::equal(variant.extents, extents)) return variant;
  }
  std::vector<LevelProduct> products =
      level_products(op_, extents, program_.threads, program_.allow_tf32);
  TreeForm form{{}, op_.c.dtype, products.front().product.index_type, op_.chain.conjugates};
  int labels = count_of(op_.a.dimensions);
  Index most_fibres = size_limit;
  for (size_t i = 0; i < products.size(); ++i) {
    form.tiers.push_back(tier_for(labels, most_fibres, products[i].in_factor));
    labels = op_.chain.levels[i].sparse_labels;
    most_fibres = op_.chain.levels[i].most_fibres;
  }
  form.tiers.push_back(tier_for(labels, most_fibres, products.back().in_result));
  return variants_.emplace_back(
      Variant{{extents.begin(), extents.end()}, std::move(products), std::move(form)});
}

// Null if nothing more can be kept. The tiles that come first stay, since loops go round in cycles.
ChainRunner::Kept* ChainRunner::kept_for(const ChainTile& tile, const Variant& variant) {
  if (std::ssize(trees_) == op_.chain.chunk_bytes) return nullptr;
  if (std::exchange(era_, tile.era) != tile.era) {
    kept_.clear();
    kept_bytes_ = records_ = 0;
  }
  const auto form = std::ranges::find(variants_, variant.form, &Variant::form) - variants_.begin();
  const std::pair key(tile.first, static_cast<int>(form));
  if (const auto found = kept_.find(key); found != kept_.end()) return &found->second;
  if (records_ * record_bytes >= host_bytes_) return nullptr;
  ++records_;
  return &kept_.emplace(key, Kept{{}, tile.first}).first->second;
}

// The queue runs in order, so a tree replaces an earlier one only after that has been used.
FibreTree ChainRunner::write(TreeWriter& writer, Index bytes, std::byte* target) {
  if (program_.on_cpu()) return writer.write(target, target);
  if (std::ssize(upload_) < bytes) upload_ = std::vector<std::byte>(bytes);
  FibreTree tree = writer.write(upload_.data(), target);
  const StoredTile source({upload_.data()}, 0, DType::uint8, DType::uint8, {{bytes, 1, 0, 1}});
  queues_.stager(Direction::load).load(source, {target, 1}, queue_);
  figures_.bytes_to_device += static_cast<double>(bytes);
  return tree;
}

void ChainRunner::for_each_tree(const ChainTile& tile, const Variant& variant,
                                const std::function<void(const FibreTree&)>& use) {
  Kept* kept = kept_for(tile, variant);
  if (kept != nullptr) {
    std::ranges::for_each(kept->trees, use);
    if (kept->is_complete) return;
  }
  const auto extents = tile.extents.first(op_.a.dimensions.size());
  const SparseBox box{tile.first, {extents.begin(), extents.end()}, op_.a.strides};
  TreeWriter writer(array_, variant.form, box);
  if (kept != nullptr) writer.resume_at(kept->next);
  const Index chunk_bytes = op_.chain.chunk_bytes;
  const Index room = program_.on_cpu()
                         ? chunk_bytes
                         : std::min(chunk_bytes, std::max(host_bytes_, writer.least_bytes()));
  while (const Index bytes = writer.measure(room)) {
    if (chunk_bytes + kept_bytes_ + bytes > std::ssize(trees_) ||
        records_ * record_bytes >= host_bytes_) {
      kept = nullptr;
    }
    if (kept == nullptr) {
      use(write(writer, bytes, trees_.data()));
      continue;
    }
    use(kept->trees.emplace_back(write(writer, bytes, &trees_[chunk_bytes + kept_bytes_])));
    kept->next = writer.position();
    kept_bytes_ += bytes;
    ++records_;
  }
  if (kept != nullptr) kept->is_complete = true;
}

void ChainRunner::multiply(const ChainTile& tile, const Variant& variant, const FibreTree& tree,
                           bool adds) {
  const void* rows = tree.values;
  for (size_t i = 0; i < variant.levels.size(); ++i) {
    const Level& level = op_.chain.levels[i];
    const bool is_last = i + 1 == variant.levels.size();
    FibreProduct product = variant.levels[i].product;
    product.children = tree.tiers[i].fibres;
    product.parents = tree.tiers[i + 1].fibres;
    product.starts = tree.tiers[i + 1].starts;
    product.a = rows;
    product.b = tile.address(level.factor);
    rows = product.c = tile.address(is_last ? op_.c : level.result);
    point_at(tree.tiers[i], product.in_b);
    point_at(tree.tiers[i + 1], product.in_c);
    product.accumulate = is_last && adds;
    product.workspace = tile.workspace;
    multiply_fibres(queue_, product);
    figures_.flops +=
        static_cast<double>(product.children) * static_cast<double>(volume_of(product.axes)) *
        flops_per_position(level.factor.used() ? EINFOLD_PRODUCT : EINFOLD_SUM, product.dtype);
  }
}

// Rows are the result's slices along the first sparse label. Without that label it is one row.
void ChainRunner::clear_rows(const ChainTile& tile, Span rows) const {
  if (rows.empty()) return;
  const Shape strides = strides_in(op_.c, tile.extents);
  Axes axes;
  for (const int dimension : op_.c.dimensions | std::views::reverse)
    axes.push_back(
        {dimension == 0 ? rows.size() : tile.extents[dimension], 0, 0, strides[dimension]});
  const DType dtype = op_.c.dtype;
  queue_.launch(
      Kernel(queues_.device(), {EINFOLD_ZERO, dtype, dtype, simplify(axes), 0, program_.threads}),
      {nullptr, nullptr, tile.address(op_.c) + (rows.begin * strides[0] * size_of(dtype)), nullptr,
       0});
}

Figures ChainRunner::run(const ChainTile& tile) {
  const Variant& variant = variant_for(tile.extents);
  const Index rows = has(op_.c.dimensions, 0) ? tile.extents[0] : 1;
  // Chunks come in the order of the rows. Those that a chunk writes whole need no clearing.
  Index written = tile.accumulates ? rows : 0;
  for_each_tree(tile, variant, [&](const FibreTree& tree) {
    const bool adds = !tree.fills_rows || tree.rows.begin < written;
    clear_rows(tile, {written, adds ? tree.rows.end : tree.rows.begin});
    written = std::max(written, tree.rows.end);
    multiply(tile, variant, tree, adds);
  });
  clear_rows(tile, {written, rows});
  return std::exchange(figures_, {});
}

}  // namespace einfold
