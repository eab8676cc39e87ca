// How a warp multiplies its part of a box, on Hopper's float64 tensor cores.
#pragma once

#include "gpu/nvidia/box_moves.cuh"

namespace einfold::gpu {

struct alignas(16) Part {
  int a, b, c;  // addresses in the first stage or buffer
  std::uint16_t first_row, first_column;
};

// The places in c of the rows and of the columns. The last part may reach past the last line.
using LinePlaces = int[2][max_box_lines + 64];

__device__ inline Part find_part(const BoxedParams& params, int base, int number) {
  const auto& [a, b, c] = params.sides;
  const std::uint16_t row = number % params.row_parts * params.part_rows;
  const std::uint16_t column =
      number / params.row_parts % params.column_parts * params.part_columns;
  const int matrix = number / params.row_parts / params.column_parts;
  const int slice = matrix % params.slices;
  const int term = slice * params.depth;
  const auto batch_start = [&](int tensor) {
    return base + params.sides[tensor].start +
           find_in_box(params, a, 1U << BoxAxis::batch, matrix / params.slices, tensor).place;
  };
  return {batch_start(0) + row * a.line_place + term * a.term_place,
          batch_start(1) + column * b.line_place + term * b.term_place,
          batch_start(2) + slice * c.bytes, row, column};
}

// With g = lane / 4 and t = lane % 4, a thread has A(g, t), A(g + 8, t) and B(t, g), and
// sums[2 h + j] is C(g + 8 h, 2 t + j).
__device__ __forceinline__ void multiply_fragments(double upper, double lower, double right,
                                                   double (&sums)[4]) {
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
      "{%0,%1,%2,%3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(upper), "d"(lower), "d"(right));
}

// The column that a fragment's column stands for: 0, 5, 2, 7, 1, 4, 3, 6. Neighbouring threads then
// flush to neighbouring banks, and still read from different ones.
__device__ __forceinline__ int column_of(int in_fragment) {
  return 0x63417250 >> 4 * in_fragment & 7;
}

// One thread's sums of its warp's part, and the factors of the next four terms.
template <class Real, int Parts, int Rows, int Columns>
class PartSums {
 public:
  // Adds up `steps` steps, from the stage that lies `shift` past the first. Once a stage has been
  // read, next_stage() returns the shift of the following one.
  template <class NextStage>
  __device__ __forceinline__ void add(const BoxedParams& params, const Part& part, int steps,
                                      int shift, const NextStage& next_stage) {
    const BoxSide& a = params.sides[0];
    const BoxSide& b = params.sides[1];
    const int first_a = part.a + g_ * a.line_place + t_ * a.term_place;
    const int first_b = part.b + column_of(g_) * b.line_place + t_ * b.term_place;
    int own_a = first_a + shift;
    int own_b = first_b + shift;
    const auto read_rows = [&](int i) {
      for (int h = 0; h < 2; ++h)
        left_[i][h] = shared_at<Element>(own_a + (16 * i + 8 * h) * a.line_place);
    };
    const auto read_column = [&](int j) {
      right_[j] = shared_at<Element>(own_b + 8 * j * b.line_place);
    };
    for (int i = 0; i < Rows; ++i) read_rows(i);
    for (int j = 0; j < Columns; ++j) read_column(j);
#pragma unroll 1
    while (true) {
#pragma unroll(Parts* Parts* Rows* Columns <= 16 ? 2 : 1)
      for (int term = fragment_terms; term < params.depth; term += fragment_terms) {
        own_a += fragment_terms * a.term_place;
        own_b += fragment_terms * b.term_place;
        multiply(read_rows, read_column);
      }
      if (--steps == 0) break;
      shift = next_stage();
      own_a = first_a + shift;
      own_b = first_b + shift;
      multiply(read_rows, read_column);
    }
    multiply([](int) {}, [](int) {});
  }

  // Writes the sums to the buffer that lies `shift` past the first, and starts again from zero.
  __device__ __forceinline__ void flush(const Part& part, int shift, const LinePlaces& lines) {
    int rows[2 * Rows];
    int columns[2 * Columns];
    for (int i = 0; i < 2 * Rows; ++i)
      rows[i] = part.c + shift + lines[0][part.first_row + 8 * i + g_];
    for (int j = 0; j < 2 * Columns; ++j)
      columns[j] = lines[1][part.first_column + j / 2 * 8 + column_of(2 * t_ + j % 2)];
#pragma unroll
    for (int j = 0; j < 2 * Columns; ++j) {
#pragma unroll
      for (int i = 0; i < 2 * Rows; ++i) {
        Element value;
        for (int x = 0; x < Parts; ++x) {
          double& sum = sums_[i / 2][j / 2][x][i % 2 * 2 + j % 2];
          value.at[x] = sum;
          sum = 0;
        }
        const int place = rows[i] + columns[j];
        if (place >= 0) shared_at<Element>(place) = value;
      }
    }
  }

 private:
  using Element = Vector<Real, Parts>;

  // Each factor is replaced by the next after its last use, while the tensor cores go on.
  template <class ReadRows, class ReadColumn>
  __device__ __forceinline__ void multiply(const ReadRows& read_rows,
                                           const ReadColumn& read_column) {
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
#pragma unroll
      for (int j = 0; j < Columns; ++j) {
        // x and y choose the real (0) or imaginary (1) parts of the two factors.
#pragma unroll
        for (int both = 0; both < Parts * Parts; ++both) {
          const int x = both / Parts;
          const int y = both % Parts;
          const double factor = right_[j].at[y];
          multiply_fragments(left_[i][0].at[x], left_[i][1].at[x], x + y == 2 ? -factor : factor,
                             sums_[i][j][x ^ y]);
        }
        if (i + 1 == Rows) read_column(j);
      }
      read_rows(i);
    }
  }

  const int g_ = threadIdx.x % 32 / 4;
  const int t_ = threadIdx.x % 4;
  Element left_[Rows][2], right_[Columns];
  double sums_[Rows][Columns][Parts][4] = {};
};

}  // namespace einfold::gpu
