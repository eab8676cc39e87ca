// Eigenvalues and vectors of Hermitian matrices.
#include "linalg/drivers.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

void eigh_in_core(Worker& worker, const Input& a, Index first, const Matrix& w, const Matrix& v,
                  const Matrix& status) {
  worker.session().note("divide and conquer");
  const Index n = a.matrix.rows;
  const Matrix work =
      v.columns == n ? room_for(worker, v) : worker.allocate(v.dtype, n, n, w.members);
  const Matrix values = worker.allocate(w.dtype, n, 1, w.members);
  const Matrix info = worker.allocate(DType::int32, 1, 1, w.members);
  a.load(worker, work);
  // LAPACK promises to ignore the rest, and cuSOLVER does not.
  if (!worker.is_cpu()) mirror_lower(worker, work);
  heevd(worker, work, values, !v.empty(), info);
  a.restore(worker, values);
  worker.copy(values.row_range(first, w.rows), w);
  if (!v.empty()) worker.copy(work.column_range(first, v.columns), v);
  worker.finish(info, status);
}

}  // namespace

void eigh(Session& session, const Input& a, Index first, const Matrix& w, const Matrix& v,
          const Matrix& status) {
  const auto in_core = [&](Worker& worker, const Chunk& chunk) {
    eigh_in_core(worker, a.of(chunk), first, chunk(w), chunk(v), chunk(status));
  };
  in_core_or_streamed(session, a, in_core,
                      [&](const Chunk& one) { in_core(session.worker(), one); });
}

}  // namespace einfold::linalg
