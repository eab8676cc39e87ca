// Householder QR on cyclic blocks, for any shape.
#include <algorithm>

#include "linalg/ranks/columns.h"
#include "linalg/ranks/drivers.h"
#include "linalg/routines.h"

namespace einfold::linalg::spmd {
namespace {

// A factored block holds R above its diagonal square, and explicit reflectors from the square down.
// The square's part of R is in squares_, and the reflectors' T is in triangles_.
class CyclicQr : public FactoredQr, Elimination {
 public:
  CyclicQr(Team& team, const Sharded& a, DType dtype)
      : team_(team),
        order_(std::min(a.rows, a.columns)),
        a_(team, dtype, a.rows, a.columns, panel_width(team, dtype, a.rows, a.columns)),
        squares_(team, dtype, std::min(a_.width, order_), round_up(order_, a_.width), a_.width),
        triangles_(team, dtype, squares_.whole.rows, squares_.whole.columns, a_.width) {
    team.session().note("Householder QR over ranks");
    team.move(a, a_.whole);
    scaled = screen(team, a_.whole, Part::full, true);
    const Scope scope(team.session());
    make_feeds();
    eliminate(team, a_, squares_.count(), *this);
    describe_r();
  }

  void form(const Sharded& top, const Sharded& q) final { form(top, q, {}); }

  // Forms Q, with each column multiplied by its weight if `weights` is not empty.
  void form(const Sharded& top, const Sharded& q, std::span<const double> weights) {
    const Scope scope(team_.session());
    make_feeds();
    const auto work = [&](std::span<const Slab> slabs, Index end) {
      // Column j of the identity is unchanged by the reflectors after number j.
      const Index reach = std::min(std::max(end, top.rows), order_);
      for (Index panel = (reach - 1) / a_.width; panel >= 0; --panel) {
        deliver(panel, 0);
        for (const auto& [worker, c, first] : slabs) {
          const Index skipped = top_ < top.rows ? 0 : std::max<Index>(top_ - first, 0);
          if (skipped < c.columns) reflect(*worker, c.column_range(skipped), false);
        }
      }
      for (const auto& [worker, c, first] : weights.empty() ? slabs.first(0) : slabs) {
        const Matrix held = worker->allocate(real_type_of(c.dtype), c.columns);
        worker->send(&weights[first], DType::float64, held);
        scale_rows(*worker, c.t(), held);
      }
    };
    by_slabs(team_, top, q, slab_width(team_, q, a_.width), work);
  }

  // The diagonal of R, which is real.
  std::vector<double> diagonal() {
    std::vector<double> values(order_);
    for (Index panel = team_.rank(); panel < squares_.count(); panel += team_.size()) {
      const auto own =
          team_.session().host().fetch<Scalar>(square_of(panel).diagonal(), DType::complex128);
      std::ranges::transform(own, &values[panel * a_.width], [](Scalar x) { return x.real(); });
    }
    team_.sum(values);
    return values;
  }

 private:
  Index reflectors_in(Index panel) const { return std::min(a_.width, order_ - (panel * a_.width)); }
  Matrix square_of(Index panel) const {
    return squares_.blocks[panel].reshaped(reflectors_in(panel), a_.blocks[panel].columns);
  }
  Matrix triangle_of(Index panel) const {
    return triangles_.blocks[panel].reshaped(reflectors_in(panel), reflectors_in(panel));
  }

  void make_feeds() {
    const Index most = reflectors_in(0);
    for_v_.emplace(team_, a_.whole.dtype, a_.whole.rows * most);
    for_t_.emplace(team_, a_.whole.dtype, most * most);
  }

  void describe_r() {
    r = a_.whole.row_range(0, order_);
    r.patches.clear();
    for (Index number = team_.rank(); number < a_.count(); number += team_.size()) {
      const Index j = number * a_.width;
      r.add_patch(0, j, a_.blocks[number].row_range(0, std::min(j, order_)));
      if (j >= order_) continue;
      const Matrix square = square_of(number);
      r.add_patch(j, j, square);
      r.add_zeros(j + square.rows, j, order_ - j - square.rows, square.columns);
    }
  }

  void factor(const Slab& block) final {
    Worker& worker = *block.worker;
    const Index panel = block.first / a_.width;
    const Index count = reflectors_in(panel);
    const Matrix active = block.columns.row_range(block.first);
    const Matrix tau = worker.allocate(active.dtype, count);
    geqrf(worker, active, tau);
    const Matrix square = copy_of(worker, active.row_range(0, count), active.dtype);
    fill(worker, square, 0, Part::below);
    worker.copy(square, square_of(panel));
    const Matrix t = worker.allocate(active.dtype, count, count);
    larft(worker, active.column_range(0, count), tau, t);
    worker.copy(t, triangle_of(panel));
  }

  void deliver(Index panel, Index /*next*/) final {
    top_ = panel * a_.width;
    const Matrix v = a_.blocks[panel].block(top_, 0, size_limit, reflectors_in(panel));
    for_t_->deliver(triangle_of(panel), team_.owner(panel));
    for_v_->deliver(v, team_.owner(panel));
  }

  void apply(const Slab& block) final { reflect(*block.worker, block.columns, true); }

  void reflect(Worker& worker, const Matrix& c, bool adjoint) {
    const Matrix t = for_t_->at(worker);
    larfb(worker, for_v_->at(worker), adjoint ? t.h() : t, c.row_range(top_));
  }

  Team& team_;
  Index order_;
  Cyclic a_, squares_, triangles_;
  std::optional<PanelFeed> for_v_, for_t_;
  Index top_ = 0;  // the first row of the panel in the feeds
};

}  // namespace

std::unique_ptr<FactoredQr> factor_qr(Team& team, const Sharded& a, DType dtype, Index q_columns) {
  if (is_tall(team, a) && q_columns <= a.columns) return factor_tsqr(team, a, dtype, q_columns > 0);
  return std::make_unique<CyclicQr>(team, a, dtype);
}

void qr(Team& team, const Sharded& a, const Sharded& q, const Sharded& r) {
  Session& session = team.session();
  const Scope scope(session);
  const std::unique_ptr<FactoredQr> factored = factor_qr(team, a, r.dtype, q.columns);
  scale_patches(session, factored->r, 1 / factored->scaled);
  team.move(factored->r, r.row_range(0, factored->r.rows));
  fill_patches(session, r.row_range(factored->r.rows), 0);
  if (!q.empty()) factored->form({}, q);
}

void orthonormalize(Team& team, const Sharded& a, double sign, const Sharded& q) {
  const Scope scope(team.session());
  CyclicQr factored(team, a, q.dtype);
  std::vector<double> signs = factored.diagonal();
  for (double& each : signs) each = each < 0 ? -sign : sign;
  factored.form({}, q, signs);
}

}  // namespace einfold::linalg::spmd
