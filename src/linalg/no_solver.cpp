#include "linalg/no_solver.h"

#include "linalg/routines.h"

namespace einfold::linalg {
namespace {

Matrix twin_on_host(Worker& worker, const Matrix& held) {
  return worker.session().host().allocate(held.dtype, held.rows(), held.columns(), held.members());
}

Matrix sent_to_host(Worker& worker, const Matrix& held) {
  if (held.columns() > most_order_for_host)
    throw Shortage(tier_of(worker.id()), "the matrix is too large for the routine.", 0, 0);
  const Matrix twin = twin_on_host(worker, held);
  worker.copy(held, twin);
  return twin;
}

}  // namespace

void heevd_on_host(Worker& worker, const Matrix& a, const Matrix& w, bool vectors,
                   const Matrix& status) {
  const Scope scope(worker);
  const Matrix work = sent_to_host(worker, a);
  const Matrix values = twin_on_host(worker, w);
  const Matrix info = twin_on_host(worker, status);
  heevd(worker.session().host(), work, values, vectors, info);
  if (vectors) worker.copy(work, a);
  worker.copy(values, w);
  worker.copy(info, status);
}

void svd_on_host(Worker& worker, const Input& a, const SvdResults& results) {
  const Scope scope(worker);
  const auto& [dtype, u, s, vh, status] = results;
  const Matrix work = sent_to_host(worker, a.loaded(worker, dtype));
  const SvdResults found{dtype, twin_on_host(worker, u), twin_on_host(worker, s),
                         twin_on_host(worker, vh), twin_on_host(worker, status)};
  svd_in_core(worker.session().host(), work, found);
  worker.copy(found.u, u);
  worker.copy(found.s, s);
  worker.copy(found.vh, vh);
  worker.copy(found.status, status);
}

}  // namespace einfold::linalg
