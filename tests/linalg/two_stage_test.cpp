#include "linalg/eigh/two_stage.h"

#include <numeric>
#include <random>

#include "base/secular.h"
#include "base/text.h"
#include "device/cpu/eigh.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"
#include "support/testing.h"

namespace einfold::linalg {
namespace {

// Column-major.
struct Columns {
  Columns(Index rows, Index columns)
      : values(rows * columns),
        view(host_matrix(values.data(), DType::complex128, rows, columns)) {}
  std::vector<Scalar> values;
  Matrix view;
};

struct Setting {
  Place place;
  int devices;
  Index order;
  Index columns_of_budget;
  DType dtype;
};

void rehearse_and_run(const Machine& machine, const std::function<void(Session&)>& driver) {
  Session session(machine);
  const Usage planned = session.run_dry([&] { driver(session); });
  const Usage used = session.run([&] { driver(session); });
  EXPECT_LE(used.flops, planned.flops);
  EXPECT_LE(planned.peak_device_bytes, machine.device_budget);
}

Machine machine_for(const Setting& setting) {
  const Index budget = setting.columns_of_budget * setting.order * size_of(setting.dtype);
  Machine machine{.devices = {},
                  .device_budget = budget,
                  .host_budget = setting.place == Place::host ? budget : GiB,
                  .scratch = std::filesystem::temp_directory_path(),
                  .threads = setting.order > 1000 ? 2 : 1};
  for (int i = 0; i < setting.devices; ++i) machine.devices.push_back({setting.place, i});
  return machine;
}

Columns random_hermitian(Index order, bool complex) {
  std::mt19937 random(order);
  std::normal_distribution<float> normal;
  Columns a(order, order);
  for (Index j = 0; j < order; ++j) {
    for (Index i = j; i < order; ++i) {
      a.values[i + (j * order)] = {normal(random), complex && i != j ? normal(random) : 0};
      a.values[j + (i * order)] = std::conj(a.values[i + (j * order)]);
    }
  }
  return a;
}

double norm_of(const Columns& a) {
  const auto add_square = [](double sum, Scalar value) { return sum + std::norm(value); };
  return std::sqrt(std::accumulate(a.values.begin(), a.values.end(), 0.0, add_square));
}

// Solves for `count` eigenvectors from `first` on, and checks them in double precision.
void check_eigenpairs(const Setting& setting, Index first, Index count) {
  const Index n = setting.order;
  const Columns a = random_hermitian(n, kind_of(setting.dtype) == Kind::complex);
  const Hermitian input{n, setting.dtype, {}, [&](Worker& worker, Index at, const Matrix& block) {
                          worker.copy(a.view.block(at, at, block.rows(), block.columns()), block);
                        }};
  std::vector<Scalar> stored(n * count);
  const Matrix vectors = host_matrix(stored.data(), setting.dtype, n, count);
  std::vector<double> values;
  std::vector<double> alone;
  rehearse_and_run(machine_for(setting), [&](Session& session) {
    values = two_stage_eigh(session, input, first, vectors);
    alone = two_stage_eigh(session, input, 0, {});
  });

  Columns v(n, count);
  Columns residual(n, count);
  Columns gram(count, count);
  rehearse_and_run(machine_for({Place::host, 1, 1, MiB, DType::float64}), [&](Session& session) {
    Worker& host = session.host();
    host.copy(vectors, v.view);
    for (Index e = 0; e < n * count; ++e)
      residual.values[e] = v.values[e] * values[first + (e / n)];
    gemm(host, 1, a.view, v.view, -1, residual.view);
    set_identity(host, gram.view);
    gemm(host, 1, v.view.h(), v.view, -1, gram.view);
  });
  const double bound = 3 * static_cast<double>(n) * epsilon_of(setting.dtype);
  const double size = norm_of(a);
  EXPECT_LE(norm_of(residual), bound * size);
  EXPECT_LE(norm_of(gram), bound * std::sqrt(count));
  EXPECT_TRUE(std::ranges::is_sorted(values));
  for (Index i = 0; i < n; ++i) ASSERT_NEAR(alone[i], values[i], bound * size);
}

constexpr std::array types{DType::float32, DType::float64, DType::complex64, DType::complex128};

TEST(TwoStage, SolvesOrdersAroundTheWidthOfAFullBand) {
  for (const Index order : {1, 2, 3, 5, 64, 65, 66, 130}) {
    for (const DType dtype : types) {
      SCOPED_TRACE(concat(order, " ", name_of(dtype)));
      check_eigenpairs({Place::host, 1, order, 100000, dtype}, 0, order);
    }
  }
}

TEST(TwoStage, MakesARangeOfVectorsThroughSeveralPanels) {
  check_eigenpairs({Place::host, 1, 459, 100000, DType::float64}, 300, 21);
  check_eigenpairs({Place::host, 1, 270, 100000, DType::complex128}, 0, 9);
}

TEST(TwoStage, StreamsFromTheScratchFileOnTheCpu) {
  check_eigenpairs({Place::host, 1, 151, 150, DType::complex128}, 0, 151);
}

TEST(TwoStage, StreamsThroughSeveralDevicesInEveryOrderOfQueues) {
  const std::array orders{"012", "021", "102", "120", "201", "210"};
  for (int i = 0; i < count_of(orders); ++i) {
    const ScopedVariable order("EINFOLD_SIM_ORDER", orders.at(i));
    check_eigenpairs({Place::sim, 1 + (i % 3), 100 + i, 80, types.at(i % 4)}, i, 30);
  }
}

TEST(TwoStageSlow, StreamsWithAFullBand) {
  check_eigenpairs({Place::sim, 2, 1500, 1350, DType::float32}, 1000, 30);
}

TEST(TwoStageSlow, ChasesOnSeveralThreads) {
  check_eigenpairs({Place::host, 1, 1100, 100000, DType::float64}, 0, 10);
}

// Clustered poles and weights over many orders of magnitude put roots very near their poles.
TEST(Secular, RootsInterlaceAndVectorsAreOrthogonal) {
  std::mt19937 random(1);
  const auto power = [&](double low) {
    return std::pow(10, std::uniform_real_distribution<>(low, 0)(random));
  };
  for (int trial = 0; trial < 300; ++trial) {
    const Index k = 1 + (trial % 23);
    std::vector<double> numbers(k * SecularTable::columns);
    const SecularTable table{numbers.data(), k, k};
    double* poles = table[SecularTable::pole];
    double* z = table[SecularTable::z];
    for (Index i = 0; i < k; ++i) {
      poles[i] = (i == 0 ? -0.5 : poles[i - 1]) + (power(-13) / static_cast<double>(k));
      z[i] = (random() % 2 == 0 ? 1 : -1) * power(trial % 2 == 0 ? -14 : -1) / std::sqrt(k);
    }
    DenseCall call{Dense::secular, {power(-3), 0}};
    call.operands[0] = {numbers.data(), k, SecularTable::columns, 1, k};
    cpu::run_eigh_stage(call);
    for (Index i = 0; i < k; ++i) {
      ASSERT_LT(table.gap(i, i), 0);
      ASSERT_TRUE(i + 1 == k || table.gap(i + 1, i) > 0);
      for (Index j = 0; j <= i; ++j) {
        double identity = 0;
        double matrix = 0;
        for (Index l = 0; l < k; ++l) {
          const double product = table.element(i, l) * table.element(j, l);
          identity += product;
          matrix += product * (table[SecularTable::origin][l] + table[SecularTable::offset][l]);
        }
        ASSERT_NEAR(identity, i == j ? 1 : 0, 4e-15);
        ASSERT_NEAR(matrix, (i == j ? poles[i] : 0) + (call.alpha[0] * z[i] * z[j]), 4e-15);
      }
    }
  }
}

}  // namespace
}  // namespace einfold::linalg
