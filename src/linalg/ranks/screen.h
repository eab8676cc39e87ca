// Scans a distributed matrix for NaN and infinity, and makes all ranks agree on numerical failures.
#pragma once

#include <exception>

#include "linalg/ranks/team.h"

namespace einfold::linalg::spmd {

// All ranks throw a Failure at the same point, so they can catch it and go on together.
struct Failure : std::exception {
  explicit Failure(Index status, int operand_number = 0) : code(status), operand(operand_number) {}

  Index code;  // a member's status, as in einfold/linalg.h
  int operand;
};

// Throws Failure unless `part` of each patch is finite. With `rescales`, scales the entries so that
// their squares stay in range. Returns the factor applied.
double screen(Team& team, const Sharded& work, Part part, bool rescales);

// Throws unless the second operand is finite as `dtype`.
void screen_right_side(Team& team, const Sharded& b, DType dtype);

// The statuses that potrf or getrf gave for the blocks of one matrix.
class PivotLog {
 public:
  PivotLog(Team& team, Index blocks, Index width);

  void record(Worker& worker, const Matrix& status, Index first_column);

  // Collective. Throws the first pivot that failed.
  void check();

 private:
  Team& team_;
  Index width_;
  Matrix statuses_;
};

}  // namespace einfold::linalg::spmd
