// The CPU's kernels with each instruction set, on the shapes that take each of their routes.
#include <sys/mman.h>

#include <algorithm>
#include <complex>
#include <map>
#include <random>
#include <thread>

#include "base/text.h"
#include "device/cpu/convert.h"
#include "device/cpu/isa.h"
#include "device/cpu/kernels.h"
#include "support/testing.h"

namespace einfold {
namespace {

// Three tensors in C order. A label that `extents` omits has extent 2.
struct Layouts {
  std::string a, b, c;
  std::map<char, Index> extents{};

  KernelSpec spec(DType dtype, int threads) const {
    std::map<char, Axis> by_label;
    for (const auto& [labels, tensor] :
         {std::pair{a, &Axis::a}, std::pair{b, &Axis::b}, std::pair{c, &Axis::c}}) {
      Index stride = 1;
      for (const char label : std::string(labels.rbegin(), labels.rend())) {
        Axis& axis = by_label[label];
        axis.extent = extents.contains(label) ? extents.at(label) : 2;
        axis.*tensor = stride;
        stride *= axis.extent;
      }
    }
    Axes axes;
    for (const auto& entry : by_label) axes.push_back(entry.second);
    const einfold_operation unary = a.size() == c.size() ? EINFOLD_CONVERT : EINFOLD_SUM;
    KernelSpec made{b.empty() ? unary : EINFOLD_PRODUCT, dtype, dtype, simplify(axes), 0, threads};
    made.workspace_bytes = cpu::wanted_workspace(made);
    return made;
  }
};

// Small Gaussian integers, and the result for them and for their real parts alone.
class Example {
 public:
  explicit Example(const Layouts& layouts) {
    const KernelSpec spec = layouts.spec(DType::float64, 1);
    std::minstd_rand random(3);
    const auto draw = [&](StrideOf tensor) {
      Pairs values(2 * elements_of(spec.axes, tensor));
      for (double& value : values) value = static_cast<double>(random() % 5) - 2;
      return values;
    };
    a_ = draw(&Axis::a);
    b_ = layouts.b.empty() ? Pairs{1, 0} : draw(&Axis::b);
    whole_ = real_ = Pairs(2 * elements_of(spec.axes, &Axis::c));
    const Axis row = spec.axes.front();
    for_each_row(spec.axes, 0, volume_of(spec.axes), [&](Offsets at, Index count) {
      const double* x = &a_[2 * at.a];
      const double* y = &b_[2 * at.b];
      double* whole = &whole_[2 * at.c];
      double* real = &real_[2 * at.c];
      for (Index i = 0; i < 2 * count; i += 2) {
        const double* p = x + (i * row.a);
        const double* q = y + (i * row.b);
        real[i * row.c] += p[0] * q[0];
        whole[i * row.c] += (p[0] * q[0]) - (p[1] * q[1]);
        whole[(i * row.c) + 1] += (p[0] * q[1]) + (p[1] * q[0]);
      }
    });
  }

  // Whether `routine` gives the result, and then twice that by adding to it.
  bool is_solved_by(const KernelSpec& spec, const cpu::Routine& routine) const {
    const DType dtype = spec.input_type;
    const Pairs& exact = kind_of(dtype) == kind_of(DType::complex64) ? whole_ : real_;
    const std::vector<std::byte> a = convert(a_, dtype);
    const std::vector<std::byte> b = convert(b_, dtype);
    std::vector<std::byte> c(exact.size() / 2 * size_of(dtype), std::byte{0xff});
    std::vector<std::byte> workspace(spec.workspace_bytes, std::byte{0xff});
    routine({a.data(), b.data(), c.data(), workspace.data(), 0});
    if (!holds(c, exact, 1, dtype)) return false;
    if (spec.operation == EINFOLD_CONVERT) return true;
    routine({a.data(), b.data(), c.data(), workspace.data(), 1});
    return holds(c, exact, 2, dtype);
  }

 private:
  using Pairs = std::vector<double>;

  static std::vector<std::byte> convert(const Pairs& values, DType dtype) {
    const Index count = count_of(values) / 2;
    std::vector<std::byte> bytes(count * size_of(dtype));
    cpu::row_converter(DType::complex128, dtype)(reinterpret_cast<const std::byte*>(values.data()),
                                                 1, bytes.data(), 1, count);
    return bytes;
  }

  // By value, since a zero may have either sign.
  static bool holds(const std::vector<std::byte>& c, const Pairs& exact, double times,
                    DType dtype) {
    Pairs found(exact.size());
    cpu::row_converter(dtype, DType::complex128)(
        c.data(), 1, reinterpret_cast<std::byte*>(found.data()), 1, count_of(found) / 2);
    const double* wanted = exact.data();
    for (const double *x = found.data(), *end = x + found.size(); x != end; ++x, ++wanted) {
      if (*x != times * *wanted) return false;
    }
    return true;
  }

  Pairs a_, b_, whole_, real_;
};

void check_with_each_isa(const Layouts& layouts) {
  using enum DType;
  const Example example(layouts);
  int trial = 0;
  for (const cpu::Isa* isa : cpu::supported_isas()) {
    const ScopedVariable forced("EINFOLD_CPU_ISA", std::string(isa->name));
    for (const DType dtype : {float32, float64, complex64, complex128, int32}) {
      KernelSpec spec = layouts.spec(dtype, 1 + (trial % 3));
      spec.workspace_bytes /= std::array{1, 1, 3, 1000}[trial++ % 4];
      EXPECT_TRUE(example.is_solved_by(spec, cpu::make_routine(spec)))
          << concat(layouts.a, ",", layouts.b, "->", layouts.c, " ", isa->name, " ", name_of(dtype),
                    ", threads ", spec.threads, ", workspace ", spec.workspace_bytes);
    }
  }
}

TEST(CpuKernels, TilesOfEveryHeightAndWidthAreExact) {
  for (Index n = 2; n <= 9; ++n) {
    for (const Index m : {8, 16, 29, 48}) {
      check_with_each_isa({"kml", "lnk", "nm", {{'m', m}, {'n', n}}});
    }
  }
}

TEST(CpuKernels, PackingTransposesWhicheverAxisIsInnermost) {
  check_with_each_isa({"imk", "kn", "inm", {{'i', 3}, {'m', 53}, {'n', 19}, {'k', 301}}});
  check_with_each_isa({"mkj", "nk", "jnm", {{'j', 83}, {'m', 56}, {'n', 5}, {'k', 11}}});
  check_with_each_isa({"mkj", "nk", "jnm", {{'j', 70}, {'m', 37}, {'n', 5}, {'k', 11}}});
  check_with_each_isa({"kml", "lnk", "mn", {{'m', 21}, {'n', 30}, {'k', 35}, {'l', 27}}});
  check_with_each_isa({"mkb", "knb", "nmb", {{'b', 37}, {'m', 13}, {'n', 7}, {'k', 70}}});
}

TEST(CpuKernels, ManyLabelsOfExtentTwoMeetASmallOperand) {
  check_with_each_isa({"ahxbicjdykelfmg", "xpyq", "mqalbkcpjdiehfg"});
  check_with_each_isa({"ahbicjdykelfmgx", "yx", "malbkcjdiehfg"});
}

TEST(CpuKernels, WorkWithoutReuseRunsAlongRows) {
  check_with_each_isa({"ij", "ji", "ij", {{'i', 131}, {'j', 77}}});
  check_with_each_isa({"ij", "ij", "i", {{'i', 131}, {'j', 77}}});
  check_with_each_isa({"ikj", "k", "ji", {{'i', 23}, {'j', 45}, {'k', 19}}});
  check_with_each_isa({"bmk", "bkn", "bmn", {{'b', 1501}, {'k', 3}}});
  check_with_each_isa({"ikj", "", "ji", {{'i', 23}, {'j', 45}, {'k', 19}}});
}

TEST(CpuKernels, LongSumsAreSplitAmongThreads) {
  check_with_each_isa({"kl", "lk", "", {{'k', 443}, {'l', 311}}});
  check_with_each_isa({"kml", "lnk", "nm", {{'m', 7}, {'n', 5}, {'k', 101}, {'l', 67}}});
  check_with_each_isa({"kml", "", "m", {{'m', 3}, {'k', 701}, {'l', 67}}});
}

TEST(CpuKernels, PermutationsAreExact) {
  check_with_each_isa({"ij", "", "ji", {{'i', 203}, {'j', 157}}});
  check_with_each_isa({"ijk", "", "jik", {{'i', 33}, {'j', 29}, {'k', 7}}});
  check_with_each_isa({"ijk", "", "kji", {{'i', 8}, {'j', 29}, {'k', 27}}});
  check_with_each_isa({"abcdefghijklmn", "", "hnagbmcfldkeji"});
}

TEST(CpuKernels, SeveralThreadsRunOneRoutineAtOnce) {
  const Layouts layouts{"kml", "lnk", "mn", {{'m', 41}, {'n', 30}, {'k', 35}, {'l', 27}}};
  const Example example(layouts);
  const KernelSpec spec = layouts.spec(DType::float64, 2);
  const cpu::Routine routine = cpu::make_routine(spec);
  std::array<std::jthread, 3> callers;
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] { EXPECT_TRUE(example.is_solved_by(spec, routine)); });
  }
}

TEST(CpuKernels, OffsetsPassTwoToThe32) {
  constexpr Index far = (Index{1} << 28) + 3;
  constexpr Index side = 20;
  constexpr size_t bytes = side * far * sizeof(float);
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) GTEST_SKIP() << "No room for a sparse mapping.";
  madvise(pages, bytes, MADV_NOHUGEPAGE);
  // Each far row holds a row of a, and after it one of c.
  auto* a = static_cast<float*>(pages);
  float* c = a + 64;
  for (Index i = 0; i < side * side; ++i) a[(i / side * far) + (i % side)] = static_cast<float>(i);
  const std::vector<float> ones(2 * side * side, 1);
  for (const Index n : {Index{1}, side}) {
    const Axes axes{{side, far, 0, far}, {n, 0, 2 * side, 1}, {side, 1, 2, 0}};
    cpu::make_routine({EINFOLD_PRODUCT, DType::float32, DType::float32, simplify(axes)})(
        {a, ones.data(), c, nullptr, 0});
    EXPECT_EQ(c[((side - 1) * far) + n - 1], 7790) << n;  // 380 + ... + 399
  }
  munmap(pages, bytes);
}

TEST(CpuKernels, AnUnknownInstructionSetIsRefusedByName) {
  const ScopedVariable forced("EINFOLD_CPU_ISA", "mmx");
  EXPECT_THAT(error_of(EINFOLD_ERROR_VALUE, cpu::chosen_isa),
              HasSubstr("'mmx', but this processor runs only: "));
}

}  // namespace
}  // namespace einfold
