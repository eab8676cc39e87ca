// Those that concern one member. linalg.cpp has the others.
#include "api/linalg_steps.h"

#include "base/errors.h"

namespace einfold::linalg {
namespace {

std::string describe_status(const Task& task, Index status) {
  if (status == EINFOLD_NOT_FINITE) {
    return concat("has an entry that is not finite in ", name_of(task.dtype), ".");
  }
  if (status < 0) return "made the iteration fail to converge. Try another --devices or --dtype.";
  const std::string pivot = concat("pivot ", status, " of ", task.n);
  if (task.problem.operation == Operation::cholesky) {
    return concat("is not positive definite: ", pivot, " is not positive.");
  }
  return concat("is singular: ", pivot, " is zero. lstsq and pinv take such matrices.");
}

}  // namespace

double rcond_of(const Task& task) {
  const double epsilon = epsilon_of(task.dtype);
  const double rcond =
      task.problem.rcond.value_or(static_cast<double>(std::max(task.m, task.n)) * epsilon);
  // LAPACK's gelsd takes half of epsilon. What it just keeps may come out a little smaller here.
  return rcond < 0 ? epsilon / 4 : rcond;
}

Shape member_index(const Shape& batch, Index position) {
  Shape index = batch;
  for (int axis = count_of(index) - 1; axis >= 0; --axis) {
    index[axis] = position % batch[axis];
    position /= batch[axis];
  }
  return index;
}

void fail_member(const Task& task, Index position, Index status, size_t operand) {
  const Shape index = member_index(task.batch, position);
  throw Error(EINFOLD_ERROR_NUMERICAL,
              concat(task.name(), ": ", task.operands[operand].name,
                     index.empty() ? "" : concat(" of batch member ", format_shape(index)), " ",
                     describe_status(task, status)));
}

}  // namespace einfold::linalg
