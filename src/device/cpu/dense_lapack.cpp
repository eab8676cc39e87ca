// The factorizations of base/dense.h, by 64-bit LAPACK.
#include <algorithm>
#include <complex>

#include "base/errors.h"
#include "device/cpu/lapack.h"

namespace einfold::cpu {
namespace {

constexpr int by_columns = LAPACK_COL_MAJOR;

// LAPACK's three arrays. With a count of -1, a routine puts the count that it wants in the first.
template <class T>
struct Arrays {
  T* work;
  RealOf<T>* reals;
  Index* integers;
  Index work_count, real_count, integer_count;
};

template <class T>
Index call_svd(const DenseCall& call, Index member, const Arrays<T>& arrays) {
  const auto& [a, status, s, u, vh, sixth, seventh, eighth] = call.operands;
  const char job = call.vectors ? 'S' : 'N';
  const auto with = [&](const auto& routine, auto... last) {
    return routine(a.rows, a.columns, a.template member<T>(member), blas_form(a).leading,
                   s.template member<RealOf<T>>(member), u.template member<T>(member),
                   blas_form(u).leading, vh.template member<T>(member), blas_form(vh).leading,
                   arrays.work, arrays.work_count, last...);
  };
  const auto fast = [&](auto... rest) { return EINFOLD_LAPACK(gesdd)(by_columns, job, rest...); };
  const auto safe = [&](auto... rest) {
    return EINFOLD_LAPACK(gesvd)(by_columns, job, job, rest...);
  };
  const bool is_fast = call.routine == Dense::svd_fast;
  if constexpr (is_complex<T>) {
    return is_fast ? with(fast, arrays.reals, arrays.integers) : with(safe, arrays.reals);
  } else {
    return is_fast ? with(fast, arrays.integers) : with(safe);
  }
}

template <class T>
Index call_routine(const DenseCall& call, Index member, const Arrays<T>& arrays) {
  const DenseOperand& first = call.operands[0];
  const DenseOperand& third = call.operands[2];
  T* a = first.member<T>(member);
  const Index lda = blas_form(first).leading;
  const Index m = first.rows;
  const Index n = first.columns;
  const auto eigh = [&](auto... middle) {
    return EINFOLD_LAPACK_AS(syevd, heevd)(
        by_columns, call.vectors ? 'V' : 'N', 'L', n, a, lda, third.member<RealOf<T>>(member),
        arrays.work, arrays.work_count, middle..., arrays.integers, arrays.integer_count);
  };
  switch (call.routine) {
    case Dense::potrf:
      return EINFOLD_LAPACK(potrf)(by_columns, call.part == Part::lower ? 'L' : 'U', n, a, lda);
    case Dense::getrf:
      return EINFOLD_LAPACK(getrf)(by_columns, m, n, a, lda, third.member<Index>(member));
    case Dense::getrs:
      return EINFOLD_LAPACK(getrs)(by_columns, 'N', m, n, call.operands[1].member<T>(member),
                                   blas_form(call.operands[1]).leading, third.member<Index>(member),
                                   a, lda);
    case Dense::geqrf:
      return EINFOLD_LAPACK(geqrf)(by_columns, m, n, a, lda, third.member<T>(member), arrays.work,
                                   arrays.work_count);
    case Dense::orgqr:
      return EINFOLD_LAPACK_AS(orgqr, ungqr)(by_columns, m, n, third.rows, a, lda,
                                             third.member<T>(member), arrays.work,
                                             arrays.work_count);
    case Dense::eigh:
      if constexpr (is_complex<T>) {
        return eigh(arrays.reals, arrays.real_count);
      } else {
        return eigh();
      }
    default: return call_svd(call, member, arrays);
  }
}

// The arrays that a call needs, not yet placed.
template <class T>
Arrays<T> sized_arrays(const DenseCall& call) {
  T work = 1;
  RealOf<T> reals = 0;
  Index integers = 0;
  call_routine<T>(call, 0, {&work, &reals, &integers, -1, -1, -1});
  // A float32 answer may have been rounded down.
  const auto count = [](double answer) { return static_cast<Index>(answer * (1 + 0x1p-22)) + 1; };
  Arrays<T> arrays{nullptr, nullptr, nullptr, count(std::real(work)), count(reals), integers + 1};
  if (call.routine == Dense::svd_fast || call.routine == Dense::svd_safe) {
    const Index m = call.operands[0].rows;
    const Index n = call.operands[0].columns;
    const bool merges = call.routine == Dense::svd_fast && call.vectors;
    arrays.integer_count = 8 * n;
    arrays.real_count = merges ? n * std::max((5 * n) + 7, (2 * (m + n)) + 1) : 7 * n;
    if (!is_complex<T>) arrays.real_count = 0;
  }
  return arrays;
}

template <class T>
std::array<Index, 3> bytes_of(const Arrays<T>& arrays) {
  constexpr Index line = 64;
  return {round_up(arrays.work_count * Index{sizeof(T)}, line),
          round_up(arrays.real_count * Index{sizeof(RealOf<T>)}, line),
          round_up(arrays.integer_count * Index{sizeof(Index)}, line)};
}

// A workspace query costs as much as factoring a tiny matrix, so the last answer is cached.
template <class T>
Arrays<T> arrays_for(const DenseCall& call) {
  thread_local std::tuple<Dense, bool, Index, Index> question{};
  thread_local Arrays<T> answer{};
  const std::tuple key(call.routine, call.vectors, call.operands[0].rows, call.operands[0].columns);
  if (key != question) answer = sized_arrays<T>(call);
  question = key;
  return answer;
}

}  // namespace

Index lapack_workspace(const DenseCall& call) {
  return visit_blas_type(call.dtype(), [&]<class T>(T) {
    const auto [work, reals, integers] = bytes_of(arrays_for<T>(call));
    return work + reals + integers;
  });
}

void run_lapack(const DenseCall& call, Index member, std::byte* workspace) {
  const Index info = visit_blas_type(call.dtype(), [&]<class T>(T) {
    Arrays<T> arrays{};
    if (call.routine >= Dense::geqrf) {
      arrays = arrays_for<T>(call);
      const std::array<Index, 3> bytes = bytes_of(arrays);
      arrays.work = reinterpret_cast<T*>(workspace);
      arrays.reals = reinterpret_cast<RealOf<T>*>(workspace + bytes[0]);
      arrays.integers = reinterpret_cast<Index*>(workspace + bytes[0] + bytes[1]);
    }
    return call_routine(call, member, arrays);
  });
  if (info < 0) fail_internal("LAPACK refused argument ", -info, " of ", describe(call));
  if (call.routine == Dense::getrs) return;
  *call.operands[1].member<std::int32_t>(member) = static_cast<std::int32_t>(info);
}

}  // namespace einfold::cpu
