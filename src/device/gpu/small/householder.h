// Householder QR of a small matrix.
#pragma once

#include "device/gpu/small/member.h"

namespace einfold::gpu::small {

// H = I - tau v v^H with H^H (head, tail) = (beta, 0), where v = (1, scale * tail). The tail stays
// in the tile as it was. This takes the member's first three vectors.
template <class T, class Team>
struct Reflectors {
  using Real = RealPart<T>;

  const Member<T, Team>& member;
  const Tile<T> tile;
  const int rows;
  const int count = member.job.vector_length;
  T* const taus = member.template vector<T>(0);
  T* const scales = member.template vector<T>(1);
  Real* const betas = member.template vector<Real>(2);

  // Leaves R above the tile's diagonal and in `betas`.
  EINFOLD_ON_CHIP void reduce() const {
    for (int k = 0; k < count; ++k) {
      const T* lead = tile[k];
      member.for_columns(k, member.job.a.columns, [&](int j, bool exists) {
        T* column = tile[j];
        const T head = lead[k];
        const T top = column[k];
        T product = number<T>(0);
        Real tail = 0;  // every crew finds the reflector for itself, which saves a sync
        member.for_rows(k + 1, rows, [&](int i) {
          product = fused(conj(lead[i]), column[i], product);
          tail = plus_square(lead[i], tail);
        });
        member.sum_in_crew(product, tail);
        member.team.sync_crew();

        const Real total = plus_square(head, tail);
        Real beta = real(head);
        T tau = number<T>(0);
        T scale = number<T>(0);
        if (total >= least_square<Real> && (tail > 0 || imag(head) != 0)) {
          beta = -std::copysign(std::sqrt(total), real(head));
          const T pivot = head - number<T>(beta);
          tau = (-1 / beta) * pivot;
          scale = (1 / square(pivot)) * conj(pivot);
        }
        if (exists && j > k) {
          reflect(column, k, top, conj(tau) * fused(conj(scale), product, top), scale);
        } else if (exists && member.team.lane == 0) {
          taus[k] = tau;
          scales[k] = scale;
          betas[k] = beta;
        }
      });
      member.team.sync();
    }
  }

  // Turns the tile's first `columns` into those of Q = H_1 ... H_count, from the last H back. A
  // column starts one step after its own reflector's, when no other needs that any more.
  EINFOLD_ON_CHIP void expand(int columns) const {
    for (int k = count - 1; k >= -1; --k) {
      const int first = k + 1;
      member.for_columns(first, k < 0 ? 1 : columns, [&](int j, bool exists) {
        T* column = tile[j];
        const int end = exists ? rows : 0;
        if (first == count) {
          member.for_rows(first, end, [&](int i) { column[i] = number<T>(i == j ? 1 : 0); });
        } else if (j == first) {
          const T weight = -(taus[j] * scales[j]);
          member.for_rows(first, end, [&](int i) {
            column[i] = i == j ? number<T>(1) - taus[j] : weight * column[i];
          });
        }
        if (k < 0) return;
        const T* lead = tile[k];
        T product = number<T>(0);
        member.for_rows(first, end,
                        [&](int i) { product = fused(conj(lead[i]), column[i], product); });
        member.sum_in_crew(product);
        if (exists)
          reflect(column, k, number<T>(0), taus[k] * (conj(scales[k]) * product), scales[k]);
      });
      member.team.sync();
    }
  }

  // column -= weight * v, where `top` is its entry in row k.
  EINFOLD_ON_CHIP void reflect(T* column, int k, T top, T weight, T scale) const {
    if (member.team.lane == 0) column[k] = top - weight;
    member.add_rows(k + 1, rows, -(weight * scale), tile[k], column);
  }
};

template <class T, class Team>
EINFOLD_ON_CHIP void qr(const Member<T, Team>& member) {
  // High in float32's range, so that columns far smaller than the largest keep their digits.
  constexpr int exponent = 40;
  const Job& job = member.job;
  const Tile<T> tile = member.tile();
  const auto largest = member.load(job.a, false, [&](int i, int j, T x) { tile[j][i] = x; });
  const Power<RealPart<T>> undo(-member.rescale(largest, exponent));
  const Reflectors<T, Team> reflectors{member, tile, job.a.rows};
  reflectors.reduce();
  member.store(job.first, [&](int i, int j) {
    return undo.times(i < j ? tile[j][i] : number<T>(i == j ? reflectors.betas[i] : 0));
  });
  member.conclude(std::isfinite(largest) ? 0 : a_not_finite);
  if (job.second.columns == 0) return;
  member.team.sync();
  reflectors.expand(job.second.columns);
  member.store(job.second, [&](int i, int j) { return tile[j][i]; });
}

}  // namespace einfold::gpu::small
