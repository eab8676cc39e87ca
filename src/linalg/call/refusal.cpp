#include "linalg/call/refusal.h"

#include <bit>
#include <cmath>

#include "base/errors.h"

namespace einfold::linalg {
namespace {

std::string describe_status(const Task& task, Index status) {
  if (status == EINFOLD_NOT_FINITE) {
    return concat("has an entry that is not finite in ", name_of(task.dtype), ".");
  }
  if (status == EINFOLD_FUNCTION_NOT_FINITE) {
    return "has an eigenvalue at which the function is not finite. Let it give 0 for those to "
           "drop.";
  }
  if (status < 0 && task.is_generalized()) {
    return concat("is too near to singular for ", name_of(task.dtype),
                  ", or the iteration failed to converge.");
  }
  if (status < 0) return "made the iteration fail to converge. Try another --devices or --dtype.";
  const std::string pivot = concat("pivot ", status, " of ", task.n);
  const Operation operation = task.problem.operation;
  if (operation == Operation::cholesky || operation == Operation::solve_positive ||
      task.is_generalized()) {
    return concat("is not positive definite: ", pivot, " is not positive.");
  }
  return concat("is singular: ", pivot, " is zero. lstsq and pinv take such matrices.");
}

}  // namespace

Index round_budget(Index bytes) {
  const auto top = static_cast<Index>(std::bit_floor(static_cast<size_t>(bytes)));
  return round_down(bytes, std::max<Index>(top / 8, 1));
}

void refuse(const Task& task, Machine machine, const Shortage& shortage, const Trial& try_on) {
  const bool on_gpu = shortage.tier == Tier::device;
  Index& budget = on_gpu ? machine.device_budget : machine.host_budget;
  const Index given = budget;
  std::vector<NamedBuffer> buffers;  // of the nearest miss
  std::string vendors_words;
  const auto suffices = [&](Index bytes) {
    budget = bytes;
    const std::optional<Shortage> other = try_on(machine);
    if (!other || (other->tier == Tier::device) != on_gpu) return true;
    buffers = other->buffers;
    if (other->needed() == 0) vendors_words = other->what();
    return false;
  };
  suffices(given);
  Index low = given;
  Index high = round_budget(std::max(2 * given, KiB));
  while (high < size_limit && !suffices(high)) low = std::exchange(high, 2 * high);
  if (high >= size_limit && !vendors_words.empty())
    fail_setup(task.title(), " has no route that the GPU's libraries take: ", vendors_words);
  while (round_budget(high - 1) > low) {
    const Index halfway = round_budget(low + ((high - low) / 2));
    const Index middle = halfway > low ? halfway : round_budget(high - 1);
    (suffices(middle) ? high : low) = middle;
  }
  refuse_budget(task.title(), on_gpu ? Tier::device : Tier::host, given, high,
                concat(shortage.tier == Tier::scratch ? machine.or_more_scratch() : "", ".",
                       list_largest(buffers)));
}

Tolerance tolerance_of(const Task& task) {
  const DType arithmetic = task.stays_single ? DType::float32 : DType::float64;
  const double epsilon = epsilon_of(arithmetic);
  const bool is_lstsq = task.problem.operation == Operation::lstsq;
  if (const std::optional<double> rcond = task.problem.rcond) {
    // As in NumPy, whose lstsq is LAPACK's gelsd.
    const bool is_usable = is_lstsq ? *rcond > 0 && *rcond < 1 : *rcond >= 0;
    return {is_usable ? *rcond : epsilon / 2, 0, arithmetic};
  }
  const auto longer = static_cast<double>(std::max(task.m, task.n));
  const auto shorter = static_cast<double>(std::min(task.m, task.n));
  const auto times = [&](double count, double unit) { return std::min(count, longer) * unit; };
  if (task.stays_single) return {longer * epsilon, 0, arithmetic};
  // NumPy's pinv has 1e-15, which the SVD's own rounding often exceeds. This is a bound on that.
  const double of_largest = times(is_lstsq ? longer : 16 + (4 * std::sqrt(shorter)), epsilon);
  // Single-precision entries that are sums of hundreds of products are off by up to 5 epsilon.
  if (real_type_of(task.dtype) == DType::float32)
    return {of_largest, times(8, epsilon_of(task.dtype))};
  // The sums down the columns of a QR were off by 13 epsilon at 1000 rows, and by 40 at a million.
  return {of_largest, is_lstsq ? 0 : times(4 * std::sqrt(longer), epsilon)};
}

Shape member_index(const Shape& batch, Index position) {
  return Chunks(Box::whole(batch), 1)[position].origin;
}

void fail_member(const Task& task, Index position, Index status, size_t operand) {
  const Shape index = member_index(task.batch, position);
  if (task.is_generalized() && status != EINFOLD_NOT_FINITE) operand = 1;
  throw Error(EINFOLD_ERROR_NUMERICAL,
              concat(task.name(), ": ", task.operands[operand].name,
                     index.empty() ? "" : concat(" of batch member ", format_shape(index)), " ",
                     describe_status(task, status)));
}

}  // namespace einfold::linalg
