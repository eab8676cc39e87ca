#include "base/gemm_form.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

namespace einfold {
namespace {

constexpr int no_axis = -1;
constexpr Axis unit_axis{1, 0, 0, 0};

// The leading dimension, if `tensor` is column-major over these two axes.
std::optional<Index> leading_dimension(const Axis& rows, const Axis& columns, StrideOf tensor) {
  if (rows.extent > 1 && rows.*tensor != 1) return std::nullopt;
  if (columns.extent == 1) return rows.extent;
  if (columns.*tensor < rows.extent) return std::nullopt;
  return columns.*tensor;
}

std::optional<GemmForm> fit(const Axis& m, const Axis& n, const Axis& k, bool swapped) {
  const StrideOf left = swapped ? &Axis::b : &Axis::a;
  const StrideOf right = swapped ? &Axis::a : &Axis::b;
  const auto ldc = leading_dimension(m, n, &Axis::c);
  const auto plain_a = leading_dimension(m, k, left);
  const auto plain_b = leading_dimension(k, n, right);
  const auto lda = plain_a ? plain_a : leading_dimension(k, m, left);
  const auto ldb = plain_b ? plain_b : leading_dimension(n, k, right);
  if (!lda || !ldb || !ldc) return std::nullopt;
  return GemmForm{swapped, !plain_a, !plain_b, m.extent, n.extent, k.extent, *lda, *ldb, *ldc};
}

// Among the axes of m, of n or of k, only the longest and those of unit stride are worth trying.
template <class HasRole>
std::span<const int> candidates(std::span<const Axis> axes, const HasRole& has_role,
                                std::span<int> chosen) {
  size_t count = 0;
  chosen[count++] = no_axis;
  int longest = no_axis;
  for (int i = 0; i < count_of(axes); ++i) {
    if (!has_role(axes[i])) continue;
    if (axes[i].a == 1 || axes[i].b == 1 || axes[i].c == 1) {
      chosen[count++] = i;
    } else if (longest == no_axis || axes[i].extent > axes[longest].extent) {
      longest = i;
    }
  }
  if (longest != no_axis) chosen[count++] = longest;
  return chosen.first(count);
}

}  // namespace

GemmForm find_gemm_form(std::span<const Axis> axes) {
  const auto axis_at = [&](int i) { return i == no_axis ? unit_axis : axes[i]; };
  std::array<std::array<int, max_axes + 1>, 3> room;
  const auto ms = candidates(axes, [](const Axis& x) { return x.c != 0 && x.b == 0; }, room[0]);
  const auto ns =
      candidates(axes, [](const Axis& x) { return x.c != 0 && x.b != 0 && x.a == 0; }, room[1]);
  const auto ks = candidates(axes, [](const Axis& x) { return x.c == 0; }, room[2]);

  GemmForm best;
  std::array used{no_axis, no_axis, no_axis};
  // The longest axes come last, so going backwards rules out most forms by their size alone.
  for (const int m : std::views::reverse(ms)) {
    for (const int n : std::views::reverse(ns)) {
      for (const int k : std::views::reverse(ks)) {
        const Index volume = axis_at(m).extent * axis_at(n).extent * axis_at(k).extent;
        if (volume == 1 || volume < best.m * best.n * best.k) continue;
        auto form = fit(axis_at(m), axis_at(n), axis_at(k), false);
        if (!form) form = fit(axis_at(n), axis_at(m), axis_at(k), true);
        if (!form) continue;
        best = *form;
        used = {m, n, k};
      }
    }
  }
  for (int i = 0; i < count_of(axes); ++i) {
    if (std::ranges::count(used, i) > 0) continue;
    Axis axis = axes[i];
    if (best.swapped) std::swap(axis.a, axis.b);
    (axis.c == 0 ? best.summed : best.independent).push_back(axis);
  }
  return best;
}

}  // namespace einfold
