// Calls beside a framework that holds nearly all of a simulated GPU, and lends from its pool.
#include "einfold/linalg.hpp"
#include "einfold/memory_pool.hpp"
#include "runtime/memory.h"
#include "support/testing.h"

namespace einfold {
namespace {

class Borrowing : public testing::Test {
 protected:
  static constexpr Index order = 400;
  static constexpr Index outside_bytes = MiB;  // less than one matrix
  static constexpr Index pool_bytes = 63 * MiB;

  Borrowing() {
    release_memory();
    held_ = Device({Place::sim, 0}).allocate(pool_bytes);
    for (Index i = 0; i < order; ++i) diagonal_[i * (order + 1)] = 4;
  }
  void TearDown() override { release_memory(); }

  // It has one block to lend at a time.
  MemoryPool pool() {
    return {.place = Place::sim,
            .free_bytes = [] { return pool_bytes; },
            .allocate = [this](Index bytes) -> void* {
              if (lent_ != 0 || is_refusing_) return nullptr;
              most_lent_ = std::max(most_lent_, lent_ = bytes);
              return held_.get();
            },
            .release = [this](void*, Index bytes) { lent_ -= bytes; }};
  }

  static Tensor matrix(const std::vector<double>& values) {
    return {.data = values.data(), .shape = {order, order}};
  }

  Report factor() {
    return linalg::run({linalg::Operation::cholesky}, {matrix(diagonal_)}, {matrix(result_)},
                       options_);
  }

  Report multiply() {
    return einsum(Subscripts("ij,jk,kl"), {matrix(diagonal_), matrix(diagonal_), matrix(diagonal_)},
                  matrix(result_), options_);
  }

  void expect_diagonal(double value) const {
    std::vector<double> expected(order * order);
    for (Index i = 0; i < order; ++i) expected[i * (order + 1)] = value;
    EXPECT_TRUE(result_ == expected);
  }

  ScopedVariable size_{"EINFOLD_SIM_MEMORY", std::to_string(pool_bytes + outside_bytes)};
  Options options_{{"devices", "sim:1"}};
  Memory held_;
  std::vector<double> diagonal_ = std::vector<double>(order * order);
  std::vector<double> result_ = diagonal_;
  Index lent_ = 0;
  Index most_lent_ = 0;
  bool is_refusing_ = false;
};

TEST_F(Borrowing, AFactorizationPlansWithThePoolAndGivesItsBlockBack) {
  {
    const MemoryPoolScope scope(pool());
    factor();
    expect_diagonal(2);
    EXPECT_GT(most_lent_, outside_bytes);
    EXPECT_EQ(lent_, 0);
  }
  std::ranges::fill(result_, 1);
  factor();  // for which the cached plan is too large
  expect_diagonal(2);
}

TEST_F(Borrowing, SoDoesAContractionEachTime) {
  const MemoryPoolScope scope(pool());
  for (int run = 0; run < 2; ++run) {
    most_lent_ = 0;
    multiply();
    expect_diagonal(64);
    EXPECT_GT(most_lent_, outside_bytes);
    EXPECT_EQ(lent_, 0);
  }
}

TEST_F(Borrowing, APoolThatRefusesLeavesTheNextCallToTheDevice) {
  is_refusing_ = true;
  {
    const MemoryPoolScope scope(pool());
    EXPECT_THROW(factor(), BudgetError);
  }
  factor();
  expect_diagonal(2);
}

}  // namespace
}  // namespace einfold
