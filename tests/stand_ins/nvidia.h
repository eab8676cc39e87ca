// One library that stands in for NVIDIA's driver and runtime, for a cuBLAS that can emulate, and
// for a cuSOLVER from before cusolverDnXsyevBatched. It computes nothing, and records what it is
// asked.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

namespace stand_in {

struct Card {
  std::string name;
  int major, minor;
  int float64_ratio;
  bool is_integrated = false;
  bool is_coherent = false;
};

struct Gemm {
  std::int64_t m, n, k;
  const double *a, *b;
  double beta;
  double* c;
  int compute_type;
};

struct State {
  Card card{"NVIDIA H100", 9, 0, 2};
  std::intptr_t context = 0;  // the device's ordinal plus 1, or none
  std::set<int> started{};

  int query_status = 0;
  int launch_status = 0;
  std::vector<void*> diagonalized{};
  std::vector<Gemm> products{};
};

State& state();

}  // namespace stand_in
