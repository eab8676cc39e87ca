// f(A) b = Q1 Q2 Z f(W) Z^T Q2^H Q1^H b. Each factor acts on the columns of b in O(n^2) flops, so
// the reduction to a band is nearly all the work.
#include "linalg/eigh/tridiagonal.h"
#include "linalg/real_parts.h"

namespace einfold::linalg::two_stage {
namespace {

// From this order on, a second chase takes under a fifth of the time on an H100. It halves the
// memory.
constexpr Index least_order_to_chase_twice = 24576;

// Z f(W) Z^T, for the tridiagonal matrix.
class Filter {
 public:
  Filter(const Plan& plan, Tridiagonal matrix, const Weigh& weigh)
      : plan_(plan),
        tree_(agreed_tree(plan, std::move(matrix), true)),
        weights_(weigh(tree_.values)) {
    const std::vector<Scalar> ascending = weights_.values;
    for (size_t i = 0; i < ascending.size(); ++i)
      weights_.values[static_cast<size_t>(tree_.numbers[i])] = ascending[i];
  }

  void apply(std::span<const Slab> slabs) const {
    const auto through_tree = [&](Way way) {
      in_type(slabs, real_type_of(plan_.dtype),
              [&](std::span<const Slab> parts) { apply_tree(plan_, tree_, parts, way); });
    };
    through_tree(Way::there);
    for (const auto& [worker, x] : slabs) {
      const Scope scope(*worker);
      const Matrix factors = worker->allocate(x.dtype, plan_.order);
      send_scalars(*worker, weights_.values, factors);
      scale_rows(*worker, x, factors);
    }
    through_tree(Way::back);
  }

  void restore(std::span<const Slab> slabs) const {
    for (const auto& [worker, x] : slabs) {
      for (const double step : weights_.steps) scale(*worker, x, step);
    }
  }

 private:
  const Plan& plan_;
  MergeTree tree_;
  Weights weights_;
};

void apply_stored(const Plan& plan, const Hermitian& a, const Input& b, const Matrix& x,
                  const Weigh& weigh) {
  const Reflectors reflectors = make_room_for_reflectors(plan, a.load, 2);
  const Filter filter(plan, condense(plan, {&reflectors, 1}), weigh);
  by_slabs(plan.team, b.matrix, x, plan.slabs_to_apply(x), [&](std::span<const Slab> slabs, Index) {
    for (const auto& [worker, c] : slabs) b.apply_factors(*worker, c);
    in_type(slabs, plan.dtype, [&](std::span<const Slab> own) {
      apply_reduction(plan, reflectors, own, Way::there);
      apply_chase(plan, reflectors, own, Way::there);
    });
    filter.apply(slabs);
    in_type(slabs, plan.dtype, [&](std::span<const Slab> own) {
      apply_chase(plan, reflectors, own, Way::back);
      apply_reduction(plan, reflectors, own, Way::back);
    });
    filter.restore(slabs);
  });
}

// All stays on the lead, which holds only the first stage's triangle.
void apply_chasing_twice(Plan plan, const Hermitian& a, const Input& b, const Matrix& x,
                         const Weigh& weigh) {
  Worker& worker = plan.lead();
  plan.workers = {&worker};
  plan.keeps_reflectors = true;
  const Reflectors reflectors = make_room_for_reflectors(plan, a.load, 1);
  const Matrix band = worker.allocate(plan.dtype, 2 * plan.band, plan.order);
  reduce_to_band(plan, {&reflectors, 1}, band);
  const RepeatedChase chase(plan, band);
  const std::array slabs{Slab{&worker, b.loaded(worker, x.dtype)}};
  Tridiagonal matrix;
  in_type(slabs, plan.dtype, [&](std::span<const Slab> own) {
    apply_reduction(plan, reflectors, own, Way::there);
    matrix = chase.there(own[0].matrix);
  });
  const Filter filter(plan, std::move(matrix), weigh);
  filter.apply(slabs);
  in_type(slabs, plan.dtype, [&](std::span<const Slab> own) {
    chase.back(own[0].matrix);
    apply_reduction(plan, reflectors, own, Way::back);
  });
  filter.restore(slabs);
  worker.copy(slabs[0].matrix, x);
}

}  // namespace
}  // namespace einfold::linalg::two_stage

namespace einfold::linalg {

void two_stage_apply(Session& session, const Hermitian& a, const Input& b, const Matrix& x,
                     const Weigh& weigh) {
  using namespace two_stage;
  const Scope scope(session);
  Team& team = a.team != nullptr ? *a.team : session.alone();
  session.note(team.is_alone() ? "two-stage eigh" : "two-stage eigh over ranks");
  session.note("eigenvectors applied as factors");
  const Plan plan = make_plan(team, a.order, a.dtype, a.device, x);
  const bool may_chase_twice = team.is_alone() && !plan.lead().is_cpu() &&
                               (!plan.keeps_reflectors || a.order >= least_order_to_chase_twice);
  const auto twice = [&] {
    session.note("bulges chased twice");
    apply_chasing_twice(plan, a, b, x, weigh);
  };
  if (!may_chase_twice || !session.attempt(twice)) apply_stored(plan, a, b, x, weigh);
}

}  // namespace einfold::linalg
