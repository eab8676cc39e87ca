// Conjugated operands, and out = alpha * result + beta * out, on every route that a tile can take.
#include <complex>
#include <map>

#include "base/text.h"
#include "support/jobs.h"
#include "support/testing.h"

namespace einfold {
namespace {

using Number = std::complex<double>;
using Numbers = std::vector<Number>;

// A dense tensor in the memory of any device, which the library itself fills and reads.
class Held {
 public:
  Held(DeviceId where, DType dtype, const Shape& shape, const Numbers& values)
      : memory_(Device(where).allocate(std::max<Index>(count_of(values), 1) * size_of(dtype))),
        tensor_{memory_.get(), dtype, shape, {}, where.place, where.ordinal},
        count_(values.size()) {
    copy({values.data(), DType::complex128, shape}, tensor_);
  }

  const Tensor& tensor() const { return tensor_; }

  Numbers values() const {
    Numbers found(count_);
    copy(tensor_, {found.data(), DType::complex128, tensor_.shape});
    return found;
  }

 private:
  static void copy(const Tensor& from, const Tensor& to) {
    einsum("...->...", {from}, to, {{"casting", "unsafe"}});
  }

  Memory memory_;
  Tensor tensor_;
  size_t count_;
};

Numbers random_numbers(Random& random, const Shape& shape, bool is_complex) {
  Numbers numbers;
  for (const double real : random_values(random, shape)) {
    numbers.emplace_back(real, is_complex ? pick(random, {-1, 0, 1}) : 0);
  }
  return numbers;
}

// By linearity: the sum over each choice of the real or the imaginary part of every operand.
Numbers complex_einsum(const LabelledShapes& contraction, const std::vector<Numbers>& operands) {
  Numbers result;
  for (unsigned choice = 0; choice < 1U << operands.size(); ++choice) {
    Number unit = 1;
    std::vector<std::vector<double>> parts(operands.size());
    for (size_t i = 0; i < operands.size(); ++i) {
      const bool imaginary = (choice >> i & 1U) != 0;
      if (imaginary) unit *= Number(0, 1);
      for (const Number x : operands[i]) parts[i].push_back(imaginary ? x.imag() : x.real());
    }
    const std::vector<double> term = naive_einsum(contraction, parts);
    result.resize(term.size());
    for (size_t i = 0; i < term.size(); ++i) result[i] += unit * term[i];
  }
  return result;
}

LabelledShapes small_contraction(Random& random) {
  return pick<LabelledShapes>(random, {{{"ab", "bc"}, "ca", {41, 13, 37}},
                                       {{"ab", "ab"}, "", {90, 70}},
                                       {{"ab", "bc"}, "ac", {3, 2000, 2}},
                                       {{"abc"}, "cab", {17, 19, 13}},
                                       {{"aab", "bc", "c"}, "ba", {9, 31, 11}},
                                       {{"abc", "cd"}, "dba", {13, 17, 9, 9}},
                                       {{"ab", "bc"}, "ac", {50, 0, 50}},
                                       {{"ab", "bc", "cd", "de"}, "ae", {3, 4, 3, 2, 3}}});
}

// Returns the program that it ran.
Program check_random_update(int seed, const std::string& devices, DeviceId gpu) {
  Random random(seed);
  const LabelledShapes contraction = small_contraction(random);
  const DType dtype = pick(random, {DType::complex128, DType::complex128, DType::complex64,
                                    DType::float64, DType::float32, DType::int32});
  const bool is_complex = kind_of(dtype) == Kind::complex;
  const DType other = is_complex ? DType::complex64 : DType::int64;
  const bool resident = random() % 3 == 0;
  const auto place = [&] { return resident || random() % 4 == 0 ? gpu : DeviceId{}; };
  std::deque<Held> held;
  std::vector<Numbers> values;
  std::vector<Tensor> operands;
  for (const std::string& term : contraction.inputs) {
    const Shape shape = contraction.shape_of(term);
    Numbers& numbers = values.emplace_back(random_numbers(random, shape, is_complex));
    held.emplace_back(place(), random() % 4 == 0 ? other : dtype, shape, numbers);
    operands.push_back(held.back().tensor());
    operands.back().conjugated = random() % 2 == 0;
    for (Number& number : numbers) number = operands.back().conjugated ? conj(number) : number;
  }
  const Number alpha(pick(random, {1, 2, -3}), is_complex ? pick(random, {0, 1}) : 0);
  const Number beta(pick(random, {0, 1, -2}), is_complex ? pick(random, {0, 0, 2}) : 0);
  const Shape shape = contraction.shape_of(contraction.output);
  const DType out_type = random() % 4 == 0 ? other : dtype;
  Numbers old = random_numbers(random, shape, is_complex);
  Numbers expected = complex_einsum(contraction, values);
  for (size_t i = 0; i < old.size(); ++i) expected[i] = (alpha * expected[i]) + (beta * old[i]);
  if (beta == 0.0 && kind_of(out_type) >= Kind::real) std::ranges::fill(old, std::nan(""));
  const Held out(place(), out_type, shape, old);

  const std::string budget = pick(random, {"32k", "32k", "8m"});
  const Options options{{"devices", devices},
                        {devices == "cpu" ? "host-memory" : "device-memory", budget},
                        {"dtype", name_of(dtype)},
                        {"casting", "unsafe"}};
  const Report report =
      einsum(contraction.subscripts(), operands, out.tensor(), options,
             {.alpha = {alpha.real(), alpha.imag()}, .beta = {beta.real(), beta.imag()}});
  EXPECT_EQ(fault_in(schedule_of(report)), "") << report.text();
  EXPECT_TRUE(out.values() == expected) << "seed " << seed << ": " << report.text();
  return schedule_of(report).program;
}

class RandomUpdates : public testing::TestWithParam<std::string> {};

TEST_P(RandomUpdates, MatchTheOracle) {
  const std::string& devices = GetParam();
  DeviceId gpu{devices == "cpu" ? Place::host : Place::sim};
  if (devices.starts_with("cuda")) {
    gpu.place = Place::cuda;
    try {
      Device(gpu).describe();
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }
  std::map<std::string, int> seen;
  for (int seed = 0; seed < 80 && !HasFailure(); ++seed) {
    const Program program = check_random_update(seed, devices, gpu);
    for (const Stage& stage : program.stages) {
      const auto has_op = [&](einfold_operation operation) {
        return std::ranges::count(stage.ops, operation, &Op::operation) > 0;
      };
      const bool tiled = !stage.tiling.loops.empty();
      seen["tiled conjugate"] += tiled && has_op(EINFOLD_CONJUGATE) ? 1 : 0;
      seen["tiled update"] += tiled && has_op(EINFOLD_UPDATE) ? 1 : 0;
      if (program.devices.size() > 1) seen["shared sum"] += stage.cost.parts > 1 ? 1 : 0;
    }
  }
  for (const auto& [feature, count] : seen) EXPECT_GT(count, 0) << "no job had: " << feature;
}

INSTANTIATE_TEST_SUITE_P(OnEachDevice, RandomUpdates,
                         testing::Values("cpu", "sim:1", "sim:3", "cuda", "cuda:0,0"));

TEST(Update, RoundsAShortFloatOnce) {
  // 2049 rounds to 2048 in float16, and so would 2048 + 1.
  const Shape row{2049};
  for (const DeviceId where : {DeviceId{}, DeviceId{Place::sim}}) {
    const Held ones(where, DType::float16, row, Numbers(row[0], 1));
    const Held out(where, DType::float16, {}, {1});
    einsum("i,i->", {ones.tensor(), ones.tensor()}, out.tensor(), {{"devices", "sim:1"}},
           {.beta = {1, 0}});
    EXPECT_EQ(out.values(), Numbers{2050});
  }
}

TEST(Update, TakesNoWholeCopyOfLargeTensorsEvenWithAmpleMemory) {
  Tensor matrix{.dtype = DType::complex128, .shape = {20000, 20000}};
  const Tensor out = matrix;
  matrix.conjugated = true;
  const Plan plan("ij,ij->ij", {matrix, matrix}, {{"devices", "cpu"}, {"host-memory", "100g"}},
                  &out, {.beta = {1, 0}});
  EXPECT_LT(plan.report().peak_host_bytes, 20000.0 * 20000 * 16 / 10);
}

TEST(Update, KeepsTheOutputOutOfUseBetweenStages) {
  const LabelledShapes transform{{"abc", "ad", "be", "cf"}, "def", std::vector<Index>(6, 20)};
  Random random(0);
  TensorStore store;
  std::vector<Tensor> operands;
  for (const std::string& term : transform.inputs) {
    operands.push_back(store.dense(DType::float64, transform.shape_of(term)));
    scatter(random_values(random, operands.back().shape), operands.back());
  }
  const Tensor out = store.dense(DType::float64, {20, 20, 20});
  const Options tiny{{"devices", "sim:1"}, {"device-memory", "32k"}, {"host-memory", "32k"}};
  einsum(transform.subscripts(), operands, out, tiny);
  std::vector<double> expected = gather(out);
  for (double& value : expected) value *= 3;
  einsum(transform.subscripts(), operands, out, tiny, {.alpha = {2, 0}, .beta = {1, 0}});
  EXPECT_TRUE(gather(out) == expected);
  einsum(transform.subscripts(), operands, out, tiny, {.alpha = {3, 0}});
  EXPECT_TRUE(gather(out) == expected);
}

TEST(Update, AddsUpRangesOfSlicesAndConjugatesUnderAnExponent) {
  const Numbers a{{1, 2}, {3, -1}, {0, 1}, {2, 2}};
  Numbers sum(2);
  Tensor matrix{a.data(), DType::complex128, {2, 2}};
  matrix.conjugated = true;
  const Tensor out{sum.data(), DType::complex128, {2}};
  Subscripts subscripts("ij->i");
  subscripts.sliced = {"i", "j"};
  for (const char* range : {"0:1", "1:4"}) {
    einsum(subscripts, {matrix}, out, {{"slices", range}}, {.beta = {1, 0}});
  }
  EXPECT_EQ(sum, (Numbers{{4, -1}, {2, -3}}));
  EXPECT_EQ(einsum("ij->i", {matrix}, out, {{"strip-exponent", "true"}}).exponent, 0);
  EXPECT_NEAR(std::abs(sum[1] - Number(2, -3)), 0, 1e-14);
}

TEST(Update, RefusesWhatItCannotDo) {
  const TemporaryFolder folder;
  std::int32_t number = 1;
  const Tensor whole{&number, DType::int32};
  const auto refusal = [&](einfold_status status, const Tensor& out, const RunControl& control) {
    return error_of(status, [&] { einsum("", {whole}, out, {}, control); });
  };
  EXPECT_THAT(refusal(EINFOLD_ERROR_TYPE, whole, {.alpha = {0.5, 0}}), HasSubstr("whole number"));
  EXPECT_THAT(refusal(EINFOLD_ERROR_VALUE, output_file(folder.path() / "x.npy"), {.beta = {1, 0}}),
              HasSubstr("beta must be 0"));
  EXPECT_THAT(refusal(EINFOLD_ERROR_VALUE, {.data = &number, .conjugated = true}, {}),
              HasSubstr("only an operand"));
}

}  // namespace
}  // namespace einfold
