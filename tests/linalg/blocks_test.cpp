// Blocks in a GPU's memory, which Python cannot simulate. test_linalg_ranks.py runs it on 3 ranks.
#include <complex>
#include <random>

#include "einfold/linalg.hpp"
#include "einfold/ranks.hpp"
#include "expr/expression.h"
#include "store/storage.h"
#include "support/testing.h"

namespace einfold::linalg {
namespace {

using Entries = std::vector<std::complex<double>>;

// A dense complex128 tensor on sim:0.
class OnSim {
 public:
  explicit OnSim(Tensor described)
      : tensor(std::move(described)),
        count_(checked_volume(tensor.shape, 1, "a block")),
        memory_(Device({Place::sim, 0}).allocate((count_ + 1) * size_of(tensor.dtype))) {
    tensor.data = memory_.get();
    tensor.place = Place::sim;
    tensor.strides.clear();
  }

  void write(const std::complex<double>* values) const {
    tile().write(0, count_, reinterpret_cast<const std::byte*>(values));
  }
  Entries read() const {
    Entries values(count_);
    tile().read(0, count_, reinterpret_cast<std::byte*>(values.data()));
    return values;
  }

  // In the whole, for a block of its first axis.
  Index first() const {
    return tensor.is_block() ? tensor.origin[0] * (count_ / tensor.shape[0]) : 0;
  }

  Tensor tensor;

 private:
  StoredTile tile() const {
    return {
        {memory_.get(), {Place::sim, 0}}, 0, tensor.dtype, DType::complex128, {{count_, 1, 0, 1}}};
  }

  Index count_;
  Memory memory_;
};

// Hermitian and definite, in C order.
Entries definite_members(Index members, Index n) {
  std::mt19937 random(1);
  std::uniform_real_distribution uniform(-1.0, 1.0);
  Entries a(members * n * n);
  for (Index row = 0; row < members * n; ++row) {
    const Index i = row % n;
    for (Index j = 0; j < i; ++j) {
      a[(row * n) + j] = {uniform(random), uniform(random)};
      a[((row - i + j) * n) + i] = std::conj(a[(row * n) + j]);
    }
    a[(row * n) + i] = static_cast<double>(2 * n);
  }
  return a;
}

TEST(Blocks, OnAGpuAndConjugatedGiveWhatOneProcessDoes) {
  constexpr Index n = 26;
  const Options options{{"comm", "world"}, {"device-memory", "192KiB"}};
  const Ranks ranks(options);
  for (const Shape& shape : {Shape{n, n}, Shape{5, n, n}}) {
    const Entries whole = definite_members(shape.size() == 2 ? 1 : shape[0], n);
    OnSim a(ranks.block_of(shape, DType::complex128));
    a.write(&whole[a.first()]);
    a.tensor.conjugated = true;
    const Tensor local{
        .data = whole.data(), .dtype = DType::complex128, .shape = shape, .conjugated = true};
    for (const Operation operation : {Operation::cholesky, Operation::inv, Operation::pinv}) {
      const Tensor described = describe_results({operation}, {a.tensor}, options).at(0);
      EXPECT_EQ(described.place, Place::sim);
      const OnSim result(described);
      run({operation}, {a.tensor}, {result.tensor}, options);

      const Entries expected(whole.size());
      run({operation}, {local}, {{expected.data(), DType::complex128, shape}},
          {{"devices", "cpu"}});
      const Entries found = result.read();
      for (Index i = 0; i < std::ssize(found); ++i) {
        EXPECT_LT(std::abs(found[i] - expected[result.first() + i]), 1e-13);
      }
    }
  }
}

}  // namespace
}  // namespace einfold::linalg
