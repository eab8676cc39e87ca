#include "path/anneal.h"

#include "path/rotating_tree.h"
#include "path/slice_moves.h"

namespace einfold {
namespace {

// The ends of the cooling curve, in bits. These and the other constants of the search were tuned on
// random circuits, lattices, regular graphs and graphical models of 200 to 3,000 tensors.
constexpr double hottest = 4;
constexpr double coldest = 0.06;

// The energy of each bit by which a tensor exceeds the limit, at the two ends.
constexpr double first_penalty = 0.0005;
constexpr double last_penalty = 1;
constexpr double forbidding_penalty = 1e9;

// A slice move sees the whole tree's cost, of which a costly rotation sees about this share.
constexpr double rotation_share = 0.1;

// A round has one temperature and one move of the slices.
constexpr double rotations_per_round = 1500;

// Tables for the two transcendental functions of a move.
class Tables {
 public:
  Tables() {
    for (int i = 0; i < entries; ++i) {
      surplus_[i] = static_cast<float>(add_bits(0, -i / entries_per_bit));
      exponential_[i] = static_cast<float>(-std::log((i + 0.5) / entries));
    }
  }

  // add_bits(), to about 0.3%.
  double add(double a, double b) const {
    const double gap = std::min(std::abs(a - b) * entries_per_bit, entries - 1.0);
    return std::max(a, b) + surplus_[static_cast<int>(gap)];
  }

  double exponential(std::uint64_t random_bits) const {
    return exponential_[random_bits % entries];
  }

 private:
  static constexpr int entries = 2048;
  static constexpr double entries_per_bit = 128;

  std::array<float, entries> surplus_{};
  std::array<float, entries> exponential_{};
};

struct Conditions {
  double temperature;
  double penalty;  // for each bit by which a tensor exceeds max_bits
  double max_bits;
  double traffic;  // the bits of what a tensor's element costs, in multiplications
};

// A rotation's energy is the bits of the cost of its own two steps, not of the whole tree. So cheap
// subtrees stay in good order too, ready for when they come to matter.
void sweep(RotatingTree& tree, const Conditions& conditions, Generator& random) {
  static const Tables tables;
  const bool counts_traffic = std::isfinite(conditions.traffic);
  const auto energy = [&](double lower_products, double upper_products, double size) {
    double cost = tables.add(lower_products, upper_products);
    if (counts_traffic) cost = tables.add(cost, size + conditions.traffic);
    return cost + (conditions.penalty * std::max(size - conditions.max_bits, 0.0));
  };
  for (int step = tree.operands(), root = tree.root(); step < root; ++step) {
    const std::uint64_t bits = random.next();
    const RotatingTree::Rotation rotation = tree.propose(step, static_cast<int>(bits >> 63));
    const double before =
        energy(tree[step].products, tree[rotation.upper].products, tree[step].size);
    const double after =
        energy(rotation.lower_products, rotation.upper_products, rotation.lower_size);
    if (after - before <= conditions.temperature * tables.exponential(bits)) tree.apply(rotation);
  }
}

}  // namespace

Tree anneal(const Expression& expression, const Tree& tree, const Objective& objective,
            const Annealing& annealing, Generator& random, Budget& budget) {
  RotatingTree rotating(expression, tree);
  SliceMoves slice_moves(rotating, objective);
  const bool reslices = annealing.reslices && objective.slices();
  const double steps = count_of(tree.pairs);
  budget.spend(10 * steps);
  const int sweeps = 1 + static_cast<int>(rotations_per_round / steps);
  const CostModel& model = objective.model;
  // The barriers between trees grow with the extents, but the differences that matter do not.
  const double melting = hottest * typical_bits(rotating.bits());
  while (!budget.exhausted()) {
    const double point = std::lerp(annealing.from, annealing.to, budget.progress());
    const Conditions conditions{
        .temperature = melting * std::pow(coldest / melting, point),
        .penalty = reslices ? first_penalty * std::pow(last_penalty / first_penalty, point)
                            : forbidding_penalty,
        .max_bits = objective.max_bits(),
        .traffic = std::log2(2 * model.per_element / model.per_multiplication)};
    for (int i = 0; annealing.rotates && i < sweeps; ++i) sweep(rotating, conditions, random);
    if (reslices)
      slice_moves.move(rotation_share * conditions.temperature, rotation_share * conditions.penalty,
                       random);
    budget.spend(steps * ((annealing.rotates ? sweeps : 0) + (reslices ? 1 : 0)) *
                 (0.7 + (rotating.words() / 32.0)));
  }
  if (reslices) slice_moves.fit();
  return rotating.tree();
}

}  // namespace einfold
