#include "linalg/cutoff.h"

#include <cmath>

#include "linalg/session.h"

namespace einfold::linalg {
namespace {

// The vectors come to the host in pieces of about this many elements.
constexpr Index fetched_elements = Index{1} << 14;

// The squared norm of column j of the matrix is the sum over i of |values[i] vectors(i, j)|^2.
void add_noise(std::span<const Scalar> column, const double* values, double* squares) {
  double norm_squared = 0;
  for (size_t i = 0; i < column.size(); ++i) norm_squared += std::norm(values[i] * column[i]);
  for (size_t i = 0; i < column.size(); ++i) squares[i] += norm_squared * std::norm(column[i]);
}

}  // namespace

std::vector<double> noise_squares(Worker& worker, const Matrix& vectors,
                                  std::span<const double> values, const Tolerance& tolerance) {
  std::vector<double> squares(values.size());
  if (tolerance.of_columns == 0 || vectors.empty()) return squares;
  Session& session = worker.session();
  if (vectors.is_sharded()) {  // the squares for the ranks' columns add up
    const Scope scope(session);
    Team& team = session.team_of(vectors);
    const Matrix share = own(team.by_rows(vectors.t(), vectors.dtype)).t();
    squares = noise_squares(worker, share, values, tolerance);
    team.sum(squares);
    return squares;
  }
  const Index count = vectors.rows();
  const Index width = std::min(ceil_div(fetched_elements, count), vectors.columns());
  const Index members = ceil_div(fetched_elements, count * vectors.columns());
  std::vector<Scalar> fetched(count * width * std::min(members, vectors.members()));
  for (Index first = 0; first < vectors.members(); first += members) {
    const Matrix some = vectors.member_range(first, members);
    bool is_in_doubt = session.dry();  // |D v| is at most the largest value
    for (Index at = first * count; at < (first + some.members()) * count; at += count) {
      is_in_doubt |= values[at + count - 1] <= tolerance.of_columns * values[at];
    }
    session.repeat(is_in_doubt ? ceil_div(some.columns(), width) : 0, [&](Index step) {
      const Matrix piece = some.column_range(step * width, width);
      worker.fetch(piece, host_matrix(fetched.data(), DType::complex128, count, piece.columns(),
                                      piece.members()));
      for (Index j = 0; j < piece.columns() * piece.members() && !session.dry(); ++j) {
        const Index at = (first + (j / piece.columns())) * count;
        add_noise(std::span(fetched).subspan(j * count, count), &values[at], &squares[at]);
      }
    });
  }
  return squares;
}

Cutoff::Cutoff(std::span<const double> values, Index count, Index members,
               const Tolerance& tolerance, std::span<const double> squares_of_noise)
    : ranks(members) {
  for (Index i = 0; i < std::ssize(values); ++i) {
    const bool counts = values[i] > tolerance.of_largest * values[round_down(i, count)] &&
                        values[i] > tolerance.of_columns * std::sqrt(squares_of_noise[i]);
    kept.push_back(counts ? 1 : 0);
    reciprocals.push_back(counts ? 1 / values[i] : 0);
    ranks[i / count] += counts ? 1 : 0;
  }
}

std::array<double, 2> split_ratio(double numerator, double denominator) {
  if (std::isnan(numerator) || std::isnan(denominator)) return {1, 1};
  const int exponent = std::ilogb(numerator) - std::ilogb(denominator);
  return {std::ldexp(1, exponent / 2), std::ldexp(1, exponent - (exponent / 2))};
}

}  // namespace einfold::linalg
