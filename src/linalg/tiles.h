// Brings parts of matrices from their homes to a worker.
#pragma once

#include "linalg/session.h"

namespace einfold::linalg {

// The worker whose memory holds `home`, so that no data moves, or else the host.
Worker& worker_near(Session& session, const Matrix& home);

// Whether a worker's routines can use the matrix where it is, as column-major and of this type.
bool is_ready(const Worker& worker, const Matrix& matrix, DType dtype);

// A new column-major copy.
Matrix copy_of(Worker& worker, const Matrix& home, DType dtype);

// The matrix itself if it is ready, and otherwise a copy.
Matrix bring(Worker& worker, const Matrix& home, DType dtype);

// Where to make a result: its home if that is ready, and otherwise new memory. Either way,
// worker.copy(result, home) finishes it, since a copy onto itself is skipped.
Matrix room_for(Worker& worker, const Matrix& home);

// Whether a tile must be loaded from its home, stored there, or both.
enum class Use : std::uint8_t { read, write, update };

// Buffers used in rotation, so that copies in one buffer overlap arithmetic in another. A tile is
// valid until its buffer is used again.
class Slots {
 public:
  Slots(Worker& worker, DType dtype, Index elements, int count = 2, bool row_major = false);

  Matrix next(Index rows, Index columns);
  Matrix load(const Matrix& home);

 private:
  Worker* worker_;
  std::vector<Matrix> buffers_;
  bool row_major_;
  size_t uses_ = 0;
};

// c = alpha a b + beta c for matrices of any size at any homes, in tiles shared among the workers.
// c must not overlap a or b. It is collective if a and b are sharded.
void multiply(Session& session, double alpha, const Matrix& a, const Matrix& b, double beta,
              const Matrix& c);

// Fills `part` of a matrix at any home. The diagonal runs through the view's element (0, 0).
void fill_home(Session& session, const Matrix& home, double value, Part part = Part::full);

void scale_home(Session& session, const Matrix& home, double factor);
void conjugate_home(Session& session, const Matrix& home);

// Scales the rows of a matrix at any home, with one weight for each row of each member.
void weigh_rows(Worker& worker, const Matrix& home, std::span<const double> weights);

struct Sizes {
  double largest = 0;  // of the real and imaginary parts; infinity if one is not finite
  double squares = 0;
};

// Measures `part` of each member, with its elements converted to `dtype`. Collective if `home` is
// sharded.
std::vector<Sizes> sizes_of(Session& session, const Matrix& home, DType dtype,
                            Part part = Part::full);

}  // namespace einfold::linalg
