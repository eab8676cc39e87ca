// a v = b v diag(w). With b = L L^H, the matrix C = L^-1 a L^-H has the same eigenvalues, and its
// eigenvectors are L^H v.
#include <algorithm>
#include <cmath>

#include "einfold/linalg.h"
#include "linalg/drivers.h"
#include "linalg/substitution.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// The eigenproblem of C for some members, and their statuses.
class Pencil {
 public:
  Pencil(Session& session, const Input& a, const Input& b)
      : session_(session), a_(a), b_(b), codes_(a.matrix.members()) {}

  std::vector<Index>& codes() { return codes_; }

  // Calls solve(C, its w, its status) for the lower triangle `c`, and restores the eigenvalues.
  // C overflows where b is all but singular.
  void solve(const Matrix& c, const Matrix& w,
             const std::function<void(const Input&, const Matrix&, const Matrix&)>& solve) {
    const Scope scope(session_);
    Worker& host = session_.host();
    std::vector<double> factors;
    for (const Sizes& sizes : sizes_of(session_, c, c.dtype, Part::lower))
      factors.push_back(factor_for(sizes.largest, c.dtype));
    const Matrix found = host.allocate(w.dtype, w.rows(), 1, w.members());
    const Matrix info = host.allocate(DType::int32, 1, 1, w.members());
    host.send(std::vector<Index>(codes_.size()).data(), DType::int64, info);
    solve({c, factors}, found, info);
    const std::vector<Index> infos = host.fetch<Index>(info, DType::int64);
    for (Index i = 0; i < w.members(); ++i) {
      const bool has_failed = infos[i] != 0 || std::isnan(factors[i]);
      if (codes_[i] == 0 && has_failed) codes_[i] = EINFOLD_NOT_CONVERGED;
      for (const double step : split_ratio(b_.factor(i), a_.factor(i))) {
        if (step != 1) scale(host, found.member_range(i), step);
      }
    }
    host.copy(found, w);
  }

  void conclude(const Matrix& status) { session_.host().send(codes_.data(), DType::int64, status); }

 private:
  Session& session_;
  const Input& a_;
  const Input& b_;
  std::vector<Index> codes_;
};

// The lower triangle of L^-1 c L^-H. In four blocks of rows, the second solve takes half the flops.
void reduce_in_core(Worker& worker, const Matrix& l, const Matrix& c) {
  constexpr Index least_height = 512;
  const Index height = std::max(round_up(c.rows() / 4, 64), least_height);
  trsm(worker, {l, Part::lower}, c);
  for (Index top = 0; top < c.rows(); top += height) {
    const Index end = top + height;
    trsm(worker, c.block(top, 0, height, end), Triangle{l.block(0, 0, end, end), Part::lower}.h());
  }
}

void pencil_in_core(Worker& worker, const Input& a, const Input& b, Index first, const Matrix& w,
                    const Matrix& v, const Matrix& status) {
  worker.session().note("Cholesky");
  const Index n = a.matrix.rows();
  Pencil pencil(worker.session(), a, b);
  const Matrix l = b.loaded(worker, v.dtype);
  const Matrix info = worker.allocate(DType::int32, 1, 1, l.members());
  potrf(worker, l, info);
  pencil.codes() = worker.fetch<Index>(info, DType::int64);
  if (std::ranges::count(pencil.codes(), 0) == 0) return pencil.conclude(status);

  const Matrix c =
      v.columns() == n ? room_for(worker, v) : worker.allocate(v.dtype, n, n, l.members());
  const Matrix vectors = c.column_range(0, v.columns());
  a.load(worker, c);
  mirror_lower(worker, c);
  reduce_in_core(worker, l, c);
  pencil.solve(c, w, [&](const Input& reduced, const Matrix& values, const Matrix& found) {
    eigh_on(worker, reduced, first, values, vectors, found);
  });
  trsm(worker, Triangle{l, Part::lower}.h(), vectors);
  for (Index i = 0; i < std::ssize(b.factors); ++i) {
    if (b.factor(i) != 1) scale(worker, vectors.member_range(i), std::sqrt(b.factor(i)));
  }
  if (!v.empty()) worker.copy(vectors, v);
  pencil.conclude(status);
}

// Collective. Fills `whole` with the Hermitian matrix of this lower triangle.
void mirror_to_home(Team& team, const Matrix& lower, const Matrix& whole) {
  Session& session = team.session();
  Worker& host = session.host();
  Worker& mover = worker_near(session, lower);
  const Scope scope(session);
  const Index n = lower.rows();
  const Index room = team.is_alone() ? host.available() : team.terms().room;
  const auto side = std::clamp<Index>(static_cast<Index>(std::sqrt(room / 64)), 1, 512);
  const Matrix buffer = host.allocate(whole.dtype, side, side);
  session.repeat(ceil_div(n, side), [&](Index number) {
    const Index j = number * side;
    const Index width = std::min(side, n - j);
    const Matrix square = buffer.reshaped(width, width);
    mover.copy(lower.block(j, j, width, width), square);
    mirror_lower(host, square);
    host.copy(square, whole.block(j, j, width, width));
    if (j + width == n) return;
    const Matrix below = lower.block(j + width, j, n, width);
    mover.copy(below, whole.block(j + width, j, n, width));
    mover.copy(below.h(), whole.block(j, j + width, width, n));
  });
}

void pencil_at_homes(Session& session, const Input& a, const Input& b, Index first, const Matrix& w,
                     const Matrix& v, const Matrix& status) {
  Team& team = session.team_of(a.matrix);
  const Index n = a.matrix.rows();
  Pencil pencil(session, a, b);
  const Substitution l(team, v.dtype, n);
  pencil.codes() = {l.factor(b)};
  if (pencil.codes()[0] != 0) return pencil.conclude(status);

  const bool is_in_v = v.columns() == n && is_ready(session.host(), v, v.dtype);
  const Matrix c = is_in_v ? v : team.allocate(v.dtype, n, n);
  const Matrix vectors = c.column_range(0, v.columns());
  mirror_to_home(team, a.matrix, c);
  l.solve(c, c, {.forward = true, .before = a.factor()});
  l.solve(c.h(), c.h(), {.forward = true, .only_upper = true});
  pencil.solve(c, w, [&](const Input& reduced, const Matrix& values, const Matrix& found) {
    if (!std::isnan(reduced.factor())) eigh(session, reduced, first, values, vectors, found);
  });
  if (!v.empty()) l.solve(vectors, v, {.backward = true, .after = std::sqrt(b.factor())});
  pencil.conclude(status);
}

}  // namespace

void generalized_eigh(Session& session, const Input& a, const Input& b, Index first,
                      const Matrix& w, const Matrix& v, const Matrix& status) {
  in_core_or_streamed(
      session, a,
      [&](Worker& worker, const Chunk& chunk) {
        pencil_in_core(worker, a.of(chunk), b.of(chunk), first, chunk(w), chunk(v), chunk(status));
      },
      [&](const Chunk& one) {
        pencil_at_homes(session, a.of(one), b.of(one), first, one(w), one(v), one(status));
      });
}

}  // namespace einfold::linalg
