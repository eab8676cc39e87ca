// Stores as operands and results: any tile of any contraction, in boxes that follow the chunks.
#include "einfold/store.hpp"

#include <numeric>
#include <random>
#include <thread>

#include "einfold/decompose.hpp"
#include "einfold/linalg.hpp"
#include "runtime/box.h"
#include "support/testing.h"

namespace einfold {
namespace {

// Doubles in memory that einfold reaches only through a Store, and what it has asked of them.
class Dataset {
 public:
  explicit Dataset(Shape shape, Shape chunks = {})
      : values(Box::whole(shape).volume()), shape_(std::move(shape)), chunks_(std::move(chunks)) {}

  Dataset& randomize(std::mt19937& random) {
    for (double& value : values) value = static_cast<double>(random() % 7) - 3;
    return *this;
  }

  Tensor in_memory() const { return {values.data(), DType::float64, shape_}; }

  Tensor store() {
    const auto read = [this](auto origin, auto extents, void* data) {
      auto* next = static_cast<double*>(data);
      visit(origin, extents, [&](const double& value) { *next++ = value; });
    };
    const auto write = [this](auto origin, auto extents, const void* data) {
      const auto* next = static_cast<const double*>(data);
      visit(origin, extents, [&](double& value) { value = *next++; });
    };
    return tensor_of({DType::float64, shape_, chunks_, read, write, identity()});
  }

  std::vector<double> values;
  Index largest_box = 0;
  Index chunks_touched = 0;
  Index calls_left = size_limit;  // until it throws

 private:
  std::string identity() const { return std::to_string(reinterpret_cast<Index>(this)); }

  void visit(Store::Indices origin, Store::Indices extents,
             const std::function<void(double&)>& use) {
    EXPECT_EQ(std::this_thread::get_id(), thread_);
    if (calls_left-- == 0) throw std::range_error("the dataset has gone");
    const Box box{{origin.begin(), origin.end()}, {extents.begin(), extents.end()}};
    ASSERT_TRUE(!box.empty() && Box::whole(shape_).contains(box)) << box.text();
    largest_box = std::max(largest_box, box.volume());
    Index touched = 1;
    for (size_t d = 0; d < chunks_.size(); ++d) {
      touched *= ((origin[d] + extents[d] - 1) / chunks_[d]) - (origin[d] / chunks_[d]) + 1;
    }
    chunks_touched += touched;
    const Shape strides = c_order_strides(shape_);
    Axes axes;
    for (size_t d = shape_.size(); d-- > 0;) axes.push_back({extents[d], strides[d], 0, 0});
    const Index first = std::inner_product(origin.begin(), origin.end(), strides.begin(), Index{0});
    Odometer at(axes);
    for (Index i = box.volume(); i > 0; --i, at.advance()) use(values[first + at->a]);
  }

  Shape shape_, chunks_;
  std::thread::id thread_ = std::this_thread::get_id();
};

Options tight(const std::string& devices) {
  if (devices == "cpu") return {{"devices", "cpu"}, {"host-memory", "48KiB"}};
  return {{"devices", devices}, {"device-memory", "32KiB"}, {"host-memory", "64KiB"}};
}

class StoreOn : public testing::TestWithParam<std::string> {};

TEST_P(StoreOn, AnyContractionGivesWhatItGivesInMemory) {
  std::mt19937 random(1);
  const std::vector<std::vector<std::string>> cases{
      {"ijk", "kl", "lji"}, {"ijij", "jk", "ki"}, {"iij", "j", "i"},   {"ij", "ij", ""},
      {"", "ijk", "kij"},   {"ijk", "jil", "kl"}, {"iji", "k", "kij"}, {"ijkl", "k", "ijl"}};
  for (size_t round = 0; round < 3 * cases.size(); ++round) {
    const std::vector<std::string>& terms = cases[round % cases.size()];
    std::map<char, Index> extents;
    for (const char label : {'i', 'j', 'k', 'l'})
      extents[label] = random() % 5 == 0 ? 1 : 2 + (random() % 18);
    std::vector<Dataset> sets;
    for (const std::string& term : {terms[0], terms[1], terms[2], terms[2]}) {
      Shape shape;
      Shape chunks;
      for (const char label : term) {
        shape.push_back(extents[label]);
        chunks.push_back(1 + static_cast<Index>(random() % 9));
      }
      sets.emplace_back(shape, round % 3 == 0 ? Shape{} : chunks).randomize(random);
    }
    const std::string subscripts = terms[0] + "," + terms[1] + "->" + terms[2];
    SCOPED_TRACE(subscripts + " in round " + std::to_string(round));
    sets[3].values = sets[2].values;
    const RunControl control{.alpha = {round % 5 == 0 ? 2.0 : 1, 0},
                             .beta = {round % 5 == 0 ? -1.0 : 0, 0}};
    einsum(subscripts, {sets[0].in_memory(), sets[1].in_memory()}, sets[3].in_memory(), {},
           control);
    const Report report = einsum(subscripts, {sets[0].store(), sets[1].store()}, sets[2].store(),
                                 tight(GetParam()), control);
    ASSERT_EQ(sets[2].values, sets[3].values);
    EXPECT_LE(report.peak_host_bytes, 64 * KiB);
    for (const Dataset& set : sets) EXPECT_LE(set.largest_box * 8, 32 * KiB);
  }
}

TEST_P(StoreOn, ATranspositionTouchesEachChunkOnce) {
  std::mt19937 random(2);
  Dataset a({120, 90}, {12, 10});
  Dataset b({90, 120}, {10, 12});
  einsum("ij->ji", {a.randomize(random).store()}, b.store(), tight(GetParam()));
  EXPECT_EQ(a.chunks_touched, 90);
  EXPECT_EQ(b.chunks_touched, 90);
  EXPECT_EQ(b.values[(7 * 120) + 100], a.values[(100 * 90) + 7]);
}

TEST_P(StoreOn, AResultMayReplaceItsOperand) {
  std::mt19937 random(3);
  Dataset a({100, 100});
  Dataset expected({100, 100});
  einsum("ij->ji", {a.randomize(random).in_memory()}, expected.in_memory());
  einsum("ij->ji", {a.store()}, a.store(), tight(GetParam()));
  EXPECT_EQ(a.values, expected.values);
}

TEST_P(StoreOn, WhatItThrowsReachesTheCallerAndTheNextCallWorks) {
  std::mt19937 random(4);
  Dataset a({100, 100});
  Dataset b({100, 100});
  a.randomize(random);
  for (Dataset* failing : {&a, &b}) {
    for (const Index calls : {0, 1, 5}) {
      failing->calls_left = calls;
      EXPECT_THROW(einsum("ij->ij", {a.store()}, b.store(), tight(GetParam())), std::range_error);
    }
  }
  einsum("ij->ij", {a.store()}, b.store(), tight(GetParam()));
  EXPECT_EQ(a.values, b.values);
}

TEST_P(StoreOn, FactorizationsAndDecomposeTakeThem) {
  std::mt19937 random(5);
  Dataset a({60, 40}, {7, 9});
  Dataset q({60, 40}, {16, 16});
  Dataset r({40, 40});
  a.randomize(random);
  const auto expect_product = [&] {
    Dataset product({60, 40});
    einsum("ij,jk", {q.in_memory(), r.in_memory()}, product.in_memory());
    EXPECT_THAT(product.values, testing::Pointwise(testing::DoubleNear(1e-12), a.values));
    std::ranges::fill(q.values, 0);
  };
  const Options options{{"devices", GetParam()}, {"host-memory", "96KiB"}};
  linalg::run({linalg::Operation::qr}, {a.store()}, {q.store(), r.store()}, options);
  expect_product();
  const auto allocate = [&](einfold_factor factor, const Tensor& /*description*/) {
    return (factor == EINFOLD_LEFT ? q : r).store();
  };
  decompose("ij->ix,xj", {a.store()}, {}, allocate, options);
  expect_product();
}

INSTANTIATE_TEST_SUITE_P(Devices, StoreOn, testing::Values("cpu", "sim:2"));

TEST(Store, SaysWhatItLacks) {
  EXPECT_THAT(error_of(EINFOLD_ERROR_VALUE, [] { tensor_of({.shape = {4, 4}, .chunks = {2}}); }),
              HasSubstr("chunks"));
  Dataset a({4});
  EXPECT_THAT(error_of(EINFOLD_ERROR_VALUE,
                       [&] { einsum("i->i", {a.store()}, tensor_of({.shape = {4}})); }),
              HasSubstr("written"));
}

}  // namespace
}  // namespace einfold
