#include "linalg/session.h"

#include <map>
#include <random>

#include "linalg/drivers.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"
#include "support/testing.h"

namespace einfold::linalg {
namespace {

Machine machine_of(Place place, int devices, Index budget) {
  Machine machine{.devices = {},
                  .device_budget = budget,
                  .host_budget = place == Place::host ? budget : MiB,
                  .scratch = std::filesystem::temp_directory_path(),
                  .threads = 2};
  for (int ordinal = 0; ordinal < devices; ++ordinal) machine.devices.push_back({place, ordinal});
  return machine;
}

struct Array {
  Array(Index height, Index width, bool row_major = false) : values(height * width) {
    static std::mt19937 random(1);
    for (Scalar& value : values) {
      value = {std::normal_distribution()(random), std::normal_distribution()(random)};
    }
    view = row_major ? host_matrix(values.data(), DType::complex128, width, height).t()
                     : host_matrix(values.data(), DType::complex128, height, width);
  }
  Scalar operator()(Index i, Index j) const {
    return values[(i * view.row_stride()) + (j * view.column_stride())];
  }

  std::vector<Scalar> values;
  Matrix view;
};

Usage run(const Machine& machine, const std::function<void(Session&)>& driver) {
  Session session(machine);
  const Usage planned = session.run_dry([&] { driver(session); });
  const Usage used = session.run([&] { driver(session); });
  EXPECT_EQ(used.flops, planned.flops);
  EXPECT_EQ(used.bytes_to_device, planned.bytes_to_device);
  EXPECT_LE(used.peak_device_bytes, machine.device_budget);
  EXPECT_LE(used.peak_host_bytes, machine.host_budget);
  return used;
}

TEST(Footprint, BlocksOfOneMatrixConflictOnlyWhereTheyShareElements) {
  const Array array(6, 5);
  std::vector<std::array<Index, 4>> blocks;
  for (Index code = 0; code < Index{4} * 3 * 3 * 3; ++code) {
    blocks.push_back({code % 4, code / 4 % 3, 1 + (code / 12 % 3), 1 + (code / 36)});
  }
  for (const auto& [i, j, m, n] : blocks) {
    for (const auto& [k, l, p, q] : blocks) {
      const Footprint first = array.view.block(i, j, m, n).footprint(true);
      const Footprint second = array.view.block(k, l, p, q).t().footprint(false);
      ASSERT_EQ(first.conflicts_with(second), i < k + p && k < i + m && j < l + q && l < j + n);
    }
  }
}

// Ranks 0 to 2 each look at the same window of a matrix in dealt blocks, by way of its transpose.
TEST(Team, ThePatchesOfAViewCoverEachOfItsElementsOnce) {
  constexpr Index n = 11;
  std::map<std::pair<Index, Index>, int> counts;
  for (int rank = 0; rank < 3; ++rank) {
    run(machine_of(Place::host, 1, MiB), [&](Session& session) {
      Team team(session, {}, rank, 3);
      const Matrix whole =
          team.deal_blocks(DType::float64, n, n, 2, BlockRows::from_diagonal, team.line());
      if (session.dry()) return;
      for (const Matrix& patch : patches_of(whole)) {
        for (Index at = 0; at < patch.elements(); ++at) {
          const Index row = patch.row() + (at % patch.rows());
          const Index column = patch.column() + (at / patch.rows());
          patch.data<double>()[at] = static_cast<double>((100 * row) + column);
        }
      }
      for (const Matrix& patch : patches_of(whole.from(3, 1).t().block(1, 2, 6, 5))) {
        for (Index at = 0; at < patch.elements(); ++at) {
          const Index i = at % patch.rows();
          const Index j = at / patch.rows();
          const Index row = 5 + patch.column() + j;
          const Index column = 2 + patch.row() + i;
          EXPECT_EQ(*patch.from(i, j).data<double>(), (100 * row) + column);
          ++counts[{row, column}];
        }
      }
    });
  }
  for (Index row = 5; row < 10; ++row) {
    for (Index column = 2; column < 8; ++column)
      EXPECT_EQ((counts[{row, column}]), row >= round_down(column, 2) ? 1 : 0);
  }
}

TEST(Team, AnyNumberOfRanksHasEachTileOnceAndLeavesFewIdle) {
  constexpr Index n = 47;
  Session session(machine_of(Place::host, 1, MiB));
  for (int size = 2; size <= 67; ++size) {
    std::vector<int> counts(n * n);
    int idle = 0;
    for (int rank = 0; rank < size; ++rank) {
      const Scope scope(session);
      Team team(session, {}, rank, size);
      Grid grid = team.grid(1 + (size % 2));
      grid.tile_rows = 3;
      idle += grid.column < 0 ? 1 : 0;
      EXPECT_TRUE(size <= 13 || grid.rows > 1) << size;
      for (const Matrix& tile :
           patches_of(team.deal_blocks(DType::float32, n, n, 3, BlockRows::all, grid))) {
        for (Index at = 0; at < tile.elements(); ++at)
          ++counts[tile.row() + (at % tile.rows()) + (n * (tile.column() + (at / tile.rows())))];
      }
    }
    EXPECT_EQ(std::ranges::count(counts, 1), n * n) << size;
    EXPECT_LE(12 * idle, size);
  }
}

TEST(Session, MultipliesByWayOfHomesInEveryLayoutAndOrderOfQueues) {
  constexpr Index m = 37;
  constexpr Index n = 29;
  constexpr Index k = 41;
  const std::array orders{"012", "021", "102", "120", "201", "210", "", ""};
  for (int variant = 0; variant < 16; ++variant) {
    const ScopedVariable order("EINFOLD_SIM_ORDER", orders.at(variant / 2));
    const Array a(k, m, (variant & 1) != 0);
    const Array b(k, n, (variant & 2) != 0);
    const Array c(m, n, (variant & 4) != 0);
    const bool on_cpu = variant >= 14;
    const Machine machine = on_cpu ? machine_of(Place::host, 1, 24 * KiB)
                                   : machine_of(Place::sim, 1 + (variant % 3), 16 * KiB);
    const Usage usage = run(machine, [&](Session& session) {
      const Matrix half = session.allocate_home(DType::complex128, m, n);
      multiply(session, 0.5, a.view.h(), b.view, 0, half);
      multiply(session, 1.5, a.view.h(), b.view, 1, half);
      session.worker().copy(half.conj(), c.view);
    });
    EXPECT_EQ(usage.flops, 2.0 * 8 * m * n * k);
    EXPECT_EQ(usage.scratch_bytes > 0, on_cpu);
    for (Index at = 0; at < m * n; ++at) {
      Scalar sum = 0;
      for (Index p = 0; p < k; ++p) sum += std::conj(a(p, at % m)) * b(p, at / m);
      ASSERT_LT(std::abs(std::conj(2.0 * sum) - c(at % m, at / m)), 1e-12) << variant;
    }
  }
}

TEST(Session, BlockReflectorsReduceAMatrixToItsR) {
  const Array a(20, 7, true);
  const Array r(7, 7);
  const Array reduced(20, 7);
  run(machine_of(Place::sim, 1, MiB), [&](Session& session) {
    Worker& worker = session.worker();
    const Matrix v = copy_of(worker, a.view, DType::complex128);
    const Matrix c = copy_of(worker, a.view, DType::complex128);
    const Matrix tau = worker.allocate(DType::complex128, 7);
    const Matrix t = worker.allocate(DType::complex128, 7, 7);
    geqrf(worker, v, tau);
    worker.copy(v.row_range(0, 7), r.view);
    larft(worker, v, tau, t);
    larfb(worker, v, t.h(), c);
    worker.copy(c, reduced.view);
  });
  for (Index j = 0; j < 7; ++j) {
    for (Index i = 0; i < 20; ++i)
      EXPECT_LT(std::abs(reduced(i, j) - (i > j ? 0 : r(i, j))), 1e-13);
  }
}

// Python cannot put operands on a simulated GPU.
TEST(Session, OperandsOnTheDeviceAreCheckedAsTheyAreLoaded) {
  constexpr Index n = 30;
  Array a(n, n, true);
  Array b(n, 2);
  const Array x(n, 2);
  const auto status_of = [&](bool by_cholesky) {
    std::int32_t code = 0;
    const Matrix status = host_matrix(&code, DType::int32, 1);
    run(machine_of(Place::sim, 1, MiB), [&](Session& session) {
      const Matrix held = copy_of(session.worker(), a.view, a.view.dtype);
      const Matrix side = copy_of(session.worker(), b.view, b.view.dtype);
      const auto screen = [&] {
        EXPECT_TRUE(session.dry()) << "it was screened";
        return std::array<Input, 2>{held, side};
      };
      if (!by_cholesky) return solve(session, {held, side, screen}, x.view, status);
      cholesky(session, {held, {}, screen}, session.worker().allocate(held.dtype, n, n), status);
    });
    return code;
  };
  EXPECT_EQ(status_of(false), 0);
  for (Index at = 0; at < 2 * n; ++at) {
    Scalar sum = 0;
    for (Index k = 0; k < n; ++k) sum += a(at % n, k) * x(k, at / n);
    EXPECT_LT(std::abs(sum - b(at % n, at / n)), 1e-11);
  }
  b.values[7] = {0, HUGE_VAL};
  EXPECT_EQ(status_of(false), b_not_finite);
  a.values[1] = std::nan("");  // above the diagonal
  EXPECT_EQ(status_of(false), a_not_finite);
  EXPECT_GT(status_of(true), 0);
  a.values[n] = std::nan("");
  EXPECT_EQ(status_of(true), a_not_finite);
}

TEST(Session, ARouteThatDoesNotFitLeavesNoTrace) {
  const Usage usage = run(machine_of(Place::sim, 1, 64 * KiB), [](Session& session) {
    const auto route = [&](Index kibibytes) {
      return session.attempt([&] {
        session.note(std::to_string(kibibytes));
        for (Index i = 0; i < kibibytes; ++i) session.worker().allocate(DType::uint8, KiB);
      });
    };
    EXPECT_FALSE(route(65));
    EXPECT_TRUE(route(3));
  });
  EXPECT_EQ(usage.peak_device_bytes, 3 * KiB);
  EXPECT_THAT(usage.methods, testing::ElementsAre("3"));
}

TEST(Session, AFailureInTheBackgroundReachesTheDriver) {
  const Array a(40, 40);
  const Array c(40, 40);
  for (const char* fault : {"copy:5", "launch:3"}) {
    const ScopedVariable failure("EINFOLD_SIM_FAIL", fault);
    const auto driver = [&](Session& session) { multiply(session, 1, a.view, a.view, 0, c.view); };
    EXPECT_THAT(
        error_of(EINFOLD_ERROR_SETUP, [&] { run(machine_of(Place::sim, 2, 16 * KiB), driver); }),
        HasSubstr("EINFOLD_SIM_FAIL"));
  }
}

}  // namespace
}  // namespace einfold::linalg
