// A matrix to factor with its scale factors, and the division of a batch among the workers.
#pragma once

#include "linalg/session.h"

namespace einfold::linalg {

// Some members of a batch.
struct Chunk {
  Index first, count;
  Matrix operator()(const Matrix& matrix) const { return matrix.member_range(first, count); }
};

struct Input {
  Input(const Matrix& given, std::span<const double> scales = {})  // NOLINT(*-explicit-*)
      : matrix(given), factors(scales) {}

  Matrix matrix;

  // For each member: 1; or a power of two that scales huge or tiny entries so that their squares
  // stay in range; or NaN if an entry is not finite. Empty means that all factors are 1.
  std::span<const double> factors;

  // False until the entries have been scanned. Before that, only an Admission may load the matrix.
  bool is_screened = true;

  // Set if singular values at the level of rounding matter to the result. Such values depend on the
  // method, so the driver then follows LAPACK's gelsd, to find the same matrix rank as NumPy.
  bool keeps_noise = false;

  // Set if the results stay multiplied by the factors, since unscaled they might overflow.
  bool stays_scaled = false;

  double factor(Index member = 0) const { return factors.empty() ? 1 : factors[member]; }
  Input with(const Matrix& view) const {
    Input other = *this;
    other.matrix = view;
    return other;
  }
  Input with_result(const Matrix& restored) const;  // for a result after restore(), such as R
  Input of(const Chunk& chunk) const;

  // Copies the matrix times its factors. A member that is not finite becomes the identity, since
  // some routines would never return on it.
  void load(Worker& worker, const Matrix& target) const;
  Matrix loaded(Worker& worker, DType dtype) const;  // into new memory

  // What load() does after its copy.
  void apply_factors(Worker& worker, const Matrix& target) const;

  // Undoes the factors in `part` of a result that the worker holds.
  void restore(Worker& worker, const Matrix& result, Part part = Part::full) const;
};

inline Input unscreened(const Matrix& matrix) {
  Input input(matrix);
  input.is_screened = false;
  return input;
}

// The entry of Input::factors for a matrix with this largest entry.
double factor_for(double largest, DType dtype);

// The same for elimination, which squares nothing: an even power of two, by base/safe_range.h.
double safe_factor_for(double largest, DType dtype);

// Multiplies each member of a solution that the worker holds by a.factor() / b.factor().
void restore_solution(Worker& worker, const Matrix& x, const Input& a, const Input& b);

using InCore = std::function<void(Worker&, const Chunk&)>;

// Runs `body` on chunks of the batch, round-robin over the workers. Does nothing and returns false
// if not even one member fits a worker, or if the matrix is sharded.
bool in_chunks(Session& session, const Matrix& batch, const InCore& body);

// Runs `body` on each member that is finite.
void one_by_one(Session& session, const Input& batch,
                const std::function<void(const Chunk&)>& body);

// Runs `in_core` on chunks if a member fits a worker, and otherwise `streamed` on each member.
void in_core_or_streamed(Session& session, const Input& batch, const InCore& in_core,
                         const std::function<void(const Chunk&)>& streamed);

}  // namespace einfold::linalg
