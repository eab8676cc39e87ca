// What the front ends' tests cannot reach: data on simulated GPUs, and runs on raw pointers.
#include <cstring>

#include "device/device.h"
#include "einfold/einfold.hpp"
#include "einfold/structure.hpp"
#include "support/testing.h"

namespace einfold {
namespace {

Tensor packed_matrix(const void* data, Place place = Place::host) {
  return packed_tensor({.data = data, .shape = {6}, .place = place}, {3, 3}, parse_symmetry("0,1"));
}

TEST(Packed, APlanRunsOnOtherAddresses) {
  using Six = std::array<double, 6>;
  const Six first{};
  const Six second{1, 2, 3, 4, 5, 6};
  Six planned{};
  Six squares{};
  const Tensor out = packed_matrix(planned.data());
  const Plan plan("ij,ij->ij", {packed_matrix(first.data()), packed_matrix(first.data())}, {},
                  &out);
  plan.run(std::array<const void*, 2>{second.data(), second.data()}, squares.data());
  EXPECT_EQ(squares, (Six{1, 4, 9, 16, 25, 36}));
  EXPECT_EQ(planned, Six{});
}

// The simulated GPUs' memory is the host's, so the test fills and reads it.
TEST(Packed, DataMayBeOnAGpu) {
  const Memory memory = Device(DeviceId{Place::sim}).allocate(KiB);
  const std::array<double, 6> distinct{1, 2, 3, 4, 5, 6};
  std::memcpy(memory.get(), distinct.data(), sizeof distinct);
  std::array<double, 15> found{};
  Options options;
  options.set("devices", "sim:1");
  Tensor whole{.data = memory.get() + 256, .shape = {3, 3}, .place = Place::sim};
  einsum("ij", {packed_matrix(memory.get(), Place::sim)}, whole, options);
  whole.symmetry = parse_symmetry("0,1");
  einsum("ij", {whole}, packed_matrix(memory.get() + 256 + 72, Place::sim), options);
  std::memcpy(found.data(), whole.data, sizeof found);
  EXPECT_EQ(found, (std::array<double, 15>{1, 2, 4, 2, 3, 5, 4, 5, 6, 1, 2, 3, 4, 5, 6}));

  whole.data = memory.get() + 256 + 8;
  EXPECT_THAT(
      error_of(EINFOLD_ERROR_VALUE, [&] { einsum("ii", {whole}, {found.data()}, options); }),
      HasSubstr("is not symmetric"));
}

TEST(Packed, BetaAddsToTheDistinctElements) {
  const std::array<double, 3> x{1, 2, 3};
  std::array<double, 6> sums{1, 1, 1, 1, 1, 1};
  const Tensor vector{.data = x.data(), .shape = {3}};
  einsum("i,j", {vector, vector}, packed_matrix(sums.data()), {}, {.beta = {10, 0}});
  EXPECT_EQ(sums, (std::array<double, 6>{11, 12, 14, 13, 16, 19}));
}

}  // namespace
}  // namespace einfold
