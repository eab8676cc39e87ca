// A prepared 8 x 8 product through the C ABI, beside a direct call of the same BLAS.
#include <cblas.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <iostream>
#include <random>

#include "einfold/einfold.h"

namespace {

constexpr int order = 8;
constexpr int calls = 20000;
constexpr int turns = 50;

using Matrix = std::array<double, size_t{order} * order>;

template <class Call>
double nanoseconds_for(const Call& call) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < calls; ++i) call();
  const std::chrono::duration<double, std::nano> total = std::chrono::steady_clock::now() - start;
  return total.count() / calls;
}

}  // namespace

int main() {
  // A matrix that straddles two pages can make BLAS several times slower.
  alignas(sizeof(Matrix)) Matrix a{};
  alignas(sizeof(Matrix)) Matrix b{};
  alignas(sizeof(Matrix)) Matrix ours{};
  alignas(sizeof(Matrix)) Matrix theirs{};
  std::mt19937 generator(std::random_device{}());
  for (Matrix* matrix : {&a, &b}) {
    std::ranges::generate(*matrix, [&] { return static_cast<double>(generator() % 100); });
  }
  constexpr std::array<int64_t, 2> shape{order, order};
  const auto tensor = [&](Matrix& matrix) {
    einfold_tensor view{};
    view.size = sizeof view;
    view.data = matrix.data();
    view.shape = shape.data();
    view.rank = 2;
    view.dtype = EINFOLD_FLOAT64;
    return view;
  };
  const std::array operands{tensor(a), tensor(b)};
  const std::array<const void*, 2> addresses{a.data(), b.data()};
  einfold_plan* plan = nullptr;
  if (einfold_plan_create(nullptr, "ij,jk->ik", 2, operands.data(), nullptr, &plan) != EINFOLD_OK) {
    std::cerr << einfold_last_error() << "\n";
    return 1;
  }

  double our_time = HUGE_VAL;
  double their_time = HUGE_VAL;
  for (int turn = 0; turn < turns; ++turn) {
    our_time = std::min(our_time, nanoseconds_for([&] {
                          einfold_plan_run(plan, addresses.data(), ours.data(), nullptr);
                        }));
    their_time = std::min(their_time, nanoseconds_for([&] {
                            scipy_cblas_dgemm64_(CblasRowMajor, CblasNoTrans, CblasNoTrans, order,
                                                 order, order, 1, a.data(), order, b.data(), order,
                                                 0, theirs.data(), order);
                          }));
  }
  einfold_plan_destroy(plan);
  if (ours != theirs) {
    std::cerr << "wrong result\n";
    return 1;
  }
  std::cout << "8 x 8 product: einfold_plan_run " << our_time << " ns, cblas_dgemm " << their_time
            << " ns, " << our_time / their_time << " times\n";
}
