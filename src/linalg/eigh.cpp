// Eigenvalues and vectors of Hermitian matrices.
#include "linalg/drivers.h"
#include "linalg/eigh/two_stage.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

void eigh_in_core(Worker& worker, const Input& a, Index first, const Matrix& w, const Matrix& v,
                  const Matrix& status) {
  worker.session().note("divide and conquer");
  const Index n = a.matrix.rows();
  const Matrix work =
      v.columns() == n ? room_for(worker, v) : worker.allocate(v.dtype, n, n, w.members());
  const Matrix values = worker.allocate(w.dtype, n, 1, w.members());
  const Matrix info = worker.allocate(DType::int32, 1, 1, w.members());
  a.load(worker, work);
  // LAPACK ignores the upper triangle, but cuSOLVER does not.
  if (!worker.is_cpu()) mirror_lower(worker, work);
  heevd(worker, work, values, !v.empty(), info);
  a.restore(worker, values);
  worker.copy(values.row_range(first, w.rows()), w);
  if (!v.empty()) worker.copy(work.column_range(first, v.columns()), v);
  worker.finish(info, status);
}

void eigh_in_two_stages(Session& session, const Input& a, Index first, const Matrix& w,
                        const Matrix& v) {
  std::vector<double> values = two_stage_eigh(session, hermitian_of(session, a, v.dtype), first, v);
  for (double& value : values) value /= a.factor();
  session.worker().send(values.data() + first, DType::float64, w);
}

}  // namespace

void eigh_on(Worker& worker, const Input& a, Index first, const Matrix& w, const Matrix& v,
             const Matrix& status) {
  Session& session = worker.session();
  const Scope scope(session);
  const Index n = a.matrix.rows();
  if (!two_stage_wins(session.machine(), v.dtype, n))
    return eigh_in_core(worker, a, first, w, v, status);
  // With less, the two stages would stream, and had better have the whole worker for that.
  if (worker.available() / size_of(v.dtype) / n < (v.empty() ? 2 * n / 3 : 3 * n / 2))
    throw Shortage(tier_of(worker.id()), "the two stages have no room.", 0, 0);
  one_by_one(session, a, [&](const Chunk& one) {
    eigh_in_two_stages(session, a.of(one), first, one(w), one(v));
  });
}

void eigh(Session& session, const Input& a, Index first, const Matrix& w, const Matrix& v,
          const Matrix& status) {
  const auto in_core = [&](Worker& worker, const Chunk& chunk) {
    eigh_in_core(worker, a.of(chunk), first, chunk(w), chunk(v), chunk(status));
  };
  const auto two_stage = [&](const Chunk& one) {
    eigh_in_two_stages(session, a.of(one), first, one(w), one(v));
  };
  // With several members and devices, the vendor's routine is preferred: one member per device.
  const bool is_serial = w.members() == 1 || session.worker_count() == 1;
  if (is_serial && two_stage_wins(session.machine(), v.dtype, a.matrix.rows())) {
    return one_by_one(session, a, two_stage);
  }
  in_core_or_streamed(session, a, in_core, two_stage);
}

}  // namespace einfold::linalg
