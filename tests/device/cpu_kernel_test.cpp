// The CPU's kernels with each instruction set, on the shapes that take each of their routes.
#include <sys/mman.h>

#include <algorithm>
#include <complex>
#include <cstring>
#include <map>
#include <random>
#include <thread>

#include "base/text.h"
#include "device/cpu/boxes.h"
#include "device/cpu/convert.h"
#include "device/cpu/host_limits.h"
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
    // Each tensor has only the alignment of a real number, and ends where its allocation does.
    const Index skew = size_of(dtype) / (&exact == &whole_ ? 2 : 1);
    const std::vector<std::byte> a = convert(a_, dtype, skew);
    const std::vector<std::byte> b = convert(b_, dtype, skew);
    std::vector<std::byte> c(skew + (exact.size() / 2 * size_of(dtype)), std::byte{0xff});
    std::vector<std::byte> workspace(spec.workspace_bytes, std::byte{0xff});
    routine({&a[skew], &b[skew], &c[skew], workspace.data(), 0});
    if (!holds(&c[skew], exact, 1, dtype)) return false;
    if (spec.operation == EINFOLD_CONVERT) return true;
    routine({&a[skew], &b[skew], &c[skew], workspace.data(), 1});
    return holds(&c[skew], exact, 2, dtype);
  }

 private:
  using Pairs = std::vector<double>;

  static std::vector<std::byte> convert(const Pairs& values, DType dtype, Index skew) {
    const Index count = count_of(values) / 2;
    std::vector<std::byte> bytes(skew + (count * size_of(dtype)));
    cpu::row_converter(DType::complex128, dtype)(reinterpret_cast<const std::byte*>(values.data()),
                                                 1, &bytes[skew], 1, count);
    return bytes;
  }

  // By value, since a zero may have either sign.
  static bool holds(const std::byte* c, const Pairs& exact, double times, DType dtype) {
    Pairs found(exact.size());
    cpu::row_converter(dtype, DType::complex128)(c, 1, reinterpret_cast<std::byte*>(found.data()),
                                                 1, count_of(found) / 2);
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
      check_with_each_isa({"kml", "lnk", "nm", {{'m', m}, {'n', n}, {'k', 129}}});  // packed
    }
  }
}

TEST(CpuKernels, TinyProductsGatherAndScatterSeveralAxesInEachGroup) {
  check_with_each_isa({"lpk", "qkr", "plrq", {{'l', 13}, {'k', 7}, {'r', 5}}});
  check_with_each_isa(
      {"kbli", "qjkbr", "rlbq", {{'b', 3}, {'l', 3}, {'r', 11}, {'i', 1}, {'j', 1}}});
  check_with_each_isa({"ml", "qn", "nmql", {{'m', 15}, {'n', 9}}});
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
  check_with_each_isa({"ij", "ij", "ij", {{'i', 131}, {'j', 77}}});
  check_with_each_isa({"ij", "i", "ij", {{'i', 131}, {'j', 77}}});
  check_with_each_isa({"ij", "ij", "i", {{'i', 131}, {'j', 77}}});
  check_with_each_isa({"ikj", "k", "ji", {{'i', 23}, {'j', 45}, {'k', 19}}});
  check_with_each_isa({"bmk", "bkn", "bmn", {{'b', 1501}, {'k', 3}}});
  check_with_each_isa({"ikj", "", "ji", {{'i', 23}, {'j', 45}, {'k', 19}}});
}

TEST(CpuKernels, MatricesAsTheyLieGoToBlas) {
  check_with_each_isa({"bmk", "bnk", "bmn", {{'b', 3}, {'m', 29}, {'n', 13}, {'k', 19}}});
  check_with_each_isa({"km", "k", "m", {{'m', 131}, {'k', 77}}});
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

// Zeros that take no memory until they are written.
class Zeros {
 public:
  explicit Zeros(size_t bytes)
      : bytes_(bytes),
        pages_(mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    if (pages_ == MAP_FAILED) throw std::bad_alloc();
    madvise(pages_, bytes, MADV_HUGEPAGE);
  }
  Zeros(const Zeros&) = delete;
  Zeros& operator=(const Zeros&) = delete;
  ~Zeros() { munmap(pages_, bytes_); }

  template <class T>
  T* data() const {
    return static_cast<T*>(pages_);
  }

 private:
  size_t bytes_;
  void* pages_;
};

// a is zero but for some scattered elements and its last, so the result is cheap to predict.
template <class T>
void check_huge(const KernelSpec& spec) {
  const auto elements = [&](StrideOf tensor) { return elements_of(spec.axes, tensor); };
  ASSERT_GT(std::max(elements(&Axis::a), elements(&Axis::c)), Index{1} << 31);
  const Zeros a_pages(elements(&Axis::a) * sizeof(T));
  const Zeros c_pages(elements(&Axis::c) * sizeof(T));
  T* a = a_pages.data<T>();
  T* c = c_pages.data<T>();
  std::mt19937_64 random(5);
  std::vector<T> b(elements(&Axis::b), 1);
  if (spec.operation == EINFOLD_PRODUCT)
    std::ranges::generate(b, [&] { return 1 + (random() % 3); });

  Axes held = spec.axes;
  Axes lacked = spec.axes;
  std::erase_if(held, [](const Axis& axis) { return axis.a == 0; });
  std::erase_if(lacked, [](const Axis& axis) { return axis.a != 0; });
  std::map<Index, T> expected;
  for (int i = 0; i < 8; ++i) {
    const Index number = i == 0 ? volume_of(held) - 1 : Index(random() >> 1) % volume_of(held);
    const Offsets at = *Odometer(held, number);
    ++a[at.a];
    for (const Offsets& x : cpu::positions_of(lacked)) expected[at.c + x.c] += b[at.b + x.b];
  }

  const size_t c_bytes = elements(&Axis::c) * sizeof(T);
  std::memset(c, 0xff, c_bytes);
  std::vector<std::byte> workspace(spec.workspace_bytes);
  cpu::make_routine(spec)({a, b.data(), c, workspace.data(), 0});
  for (const auto& [offset, value] : expected) ASSERT_EQ(std::exchange(c[offset], 0), value);
  EXPECT_EQ(std::memcmp(c, Zeros(c_bytes).data<T>(), c_bytes), 0);
}

class CpuKernelsSlow : public testing::Test {
 protected:
  static constexpr Index side = 46349;  // a prime whose square just passes 2^31

  void SetUp() override {
#ifdef __SANITIZE_ADDRESS__
    GTEST_SKIP() << "It would take minutes under the sanitizers.";
#endif
    if (cpu::free_host_memory() < 3 * GiB) GTEST_SKIP() << "It needs 3 GiB of memory.";
  }
};

TEST_F(CpuKernelsSlow, OperandsPassTwoToThe31Elements) {
  const auto check = [](const Layouts& layouts) {
    SCOPED_TRACE(concat(layouts.a, ",", layouts.b, "->", layouts.c));
    check_huge<float>(layouts.spec(DType::float32, 2));
  };
  for (const cpu::Isa* isa : cpu::supported_isas()) {
    const ScopedVariable forced("EINFOLD_CPU_ISA", std::string(isa->name));
    check({"km", "kn", "nm", {{'m', side}, {'k', side}}});  // packed
    check({"mk", "", "m", {{'m', side}, {'k', side}}});     // rows
  }
  check({"kl", "", "", {{'k', side}, {'l', side}}});                   // a split sum
  check({"bmk", "k", "bm", {{'b', 1049}, {'m', 2003}, {'k', 1031}}});  // BLAS
}

TEST_F(CpuKernelsSlow, ResultsPassTwoToThe31Elements) {
  const auto spec_of = [](const char* a, const char* b, const char* c) {
    return Layouts{a, b, c, {{'m', side}, {'n', side}}}.spec(DType::int8, 2);
  };
  check_huge<std::int8_t>(spec_of("nk", "km", "mn"));
  check_huge<std::int8_t>(spec_of("mn", "n", "mn"));
  const Layouts permuted{"ijk", "", "jik", {{'i', 4099}, {'j', 4093}, {'k', 131}}};
  check_huge<std::int8_t>(permuted.spec(DType::int8, 2));
  KernelSpec converted = spec_of("mn", "", "mn");
  converted.output_type = DType::uint8;
  check_huge<std::int8_t>(converted);
}

TEST(CpuKernels, AnUnknownInstructionSetIsRefusedByName) {
  const ScopedVariable forced("EINFOLD_CPU_ISA", "mmx");
  EXPECT_THAT(error_of(EINFOLD_ERROR_VALUE, cpu::chosen_isa),
              HasSubstr("'mmx', but this processor runs only: "));
}

}  // namespace
}  // namespace einfold
