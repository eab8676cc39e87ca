#include "linalg/input.h"

#include <algorithm>
#include <cmath>

#include "base/safe_range.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// On the CPU a thread's share of a chunk stays in its cache from one routine to the next.
constexpr Index chunk_bytes_per_thread = 256 * KiB;
constexpr Index gpu_chunk_bytes = 512 * MiB;

}  // namespace

Input Input::with_result(const Matrix& restored) const {
  Input other = with(restored);
  if (stays_scaled) other.factors = {};
  return other;
}

Input Input::of(const Chunk& chunk) const {
  Input some = *this;
  some.matrix = chunk(matrix);
  if (!factors.empty()) some.factors = factors.subspan(chunk.first, some.matrix.members());
  return some;
}

void Input::load(Worker& worker, const Matrix& target) const {
  worker.copy(matrix, target);
  if (target.is_sharded()) return scale_home(worker.session(), target, factor());
  apply_factors(worker, target);
}

void Input::apply_factors(Worker& worker, const Matrix& target) const {
  for (Index member = 0; member < std::ssize(factors); ++member) {
    if (std::isnan(factors[member])) {
      set_identity(worker, target.member_range(member));
    } else if (factors[member] != 1) {
      scale(worker, target.member_range(member), factors[member]);
    }
  }
}

Matrix Input::loaded(Worker& worker, DType dtype) const {
  const Matrix copy = worker.allocate(dtype, matrix.rows(), matrix.columns(), matrix.members());
  load(worker, copy);
  return copy;
}

void Input::restore(Worker& worker, const Matrix& result, Part part) const {
  if (stays_scaled) return;
  for (Index member = 0; member < std::ssize(factors); ++member) {
    if (factors[member] == 1 || std::isnan(factors[member])) continue;
    add(worker, 0, {}, 1 / factors[member], result.member_range(member), part);
  }
}

double factor_for(double largest, DType dtype) {
  if (std::isinf(largest)) return std::nan("");
  const int range = real_type_of(dtype) == DType::float32 ? 120 : 1000;
  const int exponent = largest == 0 ? 0 : std::ilogb(largest);
  return std::abs(exponent) <= range / 8 ? 1 : std::ldexp(1, -std::clamp(exponent, -range, range));
}

double safe_factor_for(double largest, DType dtype) {
  if (std::isinf(largest)) return std::nan("");
  if (largest == 0) return 1;
  return std::ldexp(1, safe_shift(std::ilogb(largest), real_type_of(dtype) == DType::float32));
}

void restore_solution(Worker& worker, const Matrix& x, const Input& a, const Input& b) {
  for (Index member = 0; member < std::ssize(a.factors); ++member) {
    const double ratio = a.factor(member) / b.factor(member);
    if (ratio != 1 && !std::isnan(ratio)) scale(worker, x.member_range(member), ratio);
  }
}

bool in_chunks(Session& session, const Matrix& batch, const InCore& body) {
  if (batch.is_sharded()) return false;
  const Machine& machine = session.machine();
  const Index member_bytes = std::max<Index>(batch.bytes() / batch.members(), 1);
  const Index wanted = machine.is_cpu()
                           ? machine.threads * ceil_div(chunk_bytes_per_thread, member_bytes)
                           : ceil_div(gpu_chunk_bytes, member_bytes);
  Index count = std::min(wanted, ceil_div(batch.members(), session.worker_count()));
  while (!session.fits([&] { body(session.worker(), {0, count}); })) {
    if (count == 1) return false;
    count = ceil_div(count, 2);
  }
  session.repeat(ceil_div(batch.members(), count), [&](Index number) {
    const Scope scope(session);
    body(session.worker(number), {number * count, count});
  });
  return true;
}

void one_by_one(Session& session, const Input& batch,
                const std::function<void(const Chunk&)>& body) {
  session.repeat(
      batch.matrix.members(),
      [&](Index member) {
        const Scope scope(session);
        if (!std::isnan(batch.factor(member))) body({member, 1});
      },
      true);
}

void in_core_or_streamed(Session& session, const Input& batch, const InCore& in_core,
                         const std::function<void(const Chunk&)>& streamed) {
  if (!in_chunks(session, batch.matrix, in_core)) one_by_one(session, batch, streamed);
}

}  // namespace einfold::linalg
