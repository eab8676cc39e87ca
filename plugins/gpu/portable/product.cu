// The matrix product that does the cubic work of the portable factorizations.
#include "gpu/portable/access.cuh"
#include "gpu/tile_product.cuh"

namespace einfold::gpu::portable {
namespace {

// Up to this many blocks share the terms of a product that has few results.
constexpr Index busy_blocks = 512;
constexpr Index least_shared_terms = 256;

// A long sum joins c in stretches, so that its total does not swallow the terms.
constexpr Index stretch = 128 * tile_depth;

template <class T>
using Tile = TileProduct<T, is_complex<T> ? 2 : 4, 4, is_complex<T> ? 4 : 8, false>;

struct Target {
  Matrix c;
  double alpha_re, alpha_im, beta_re, beta_im;
  Part part;

  __device__ bool has(Index i, Index j) const {
    return i < c.rows && j < c.columns &&
           (part == Part::full || i == j || (i > j) == (part == Part::lower));
  }

  template <class T>
  __device__ void update(Index member, Index i, Index j, Wide<T> sum, bool is_first) const {
    const auto number = [](double re, [[maybe_unused]] double im) {
      if constexpr (is_complex<T>) {
        return Pair(re, im);
      } else {
        return re;
      }
    };
    const Elements<T> elements(c, member);
    Wide<T> value = number(alpha_re, alpha_im) * sum;
    if (!is_first || beta_re != 0 || beta_im != 0) {
      const Wide<T> beta = number(is_first ? beta_re : 1, is_first ? beta_im : 0);
      value = fused(beta, elements(i, j), value);
    }
    elements.set(i, j, part != Part::full && i == j ? Wide<T>(real(value)) : value);
  }
};

// Both factors have a row for each row or column of c, and a column for each term.
struct Tiles {
  Factor rows, columns;
  Target target;
  Index row_tiles, column_tiles, shares, share_terms, tasks;
};

// A thread's part of the next terms of one factor, on its way from memory to shared memory.
template <class T, int Lines>
class Fetch {
 public:
  __device__ Fetch(const Factor& factor, Index member, Index first_line)
      : factor_(factor), elements_(factor.matrix, member), first_line_(first_line) {}

  __device__ __forceinline__ void load(Index first_term, Index end) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const Index row = first_line_ + line(i);
      const Index column = first_term + term(i);
      values_[i] = T{};
      if (row < factor_.matrix.rows && column < end) values_[i] = element(row, column);
    }
  }

  template <class Place>
  __device__ __forceinline__ void store(T* stage, int line_length, const Place& place) const {
#pragma unroll
    for (int i = 0; i < count; ++i) stage[term(i) * line_length + place(line(i))] = values_[i];
  }

 private:
  static constexpr int count = Lines * tile_depth / block_threads;

  // Adjacent threads take what is adjacent in memory.
  __device__ bool along_lines() const {
    return elements_.row_stride == 1 || elements_.row_stride == -1;
  }
  __device__ int line(int i) const {
    const int position = threadIdx.x + i * block_threads;
    return along_lines() ? position % Lines : position / tile_depth;
  }
  __device__ int term(int i) const {
    const int position = threadIdx.x + i * block_threads;
    return along_lines() ? position / Lines : position % tile_depth;
  }

  __device__ __forceinline__ T element(Index i, Index j) const {
    if (factor_.form == Factor::reflectors && (factor_.is_upper ? i >= j : i <= j)) {
      return narrow<T>(Wide<T>(i == j ? 1.0 : 0.0));
    }
    T value = elements_.at(i, j);
    if constexpr (is_complex<T>) {
      if (elements_.conjugated) value.im = -value.im;
    }
    return value;
  }

  const Factor& factor_;
  Elements<T> elements_;
  Index first_line_;
  T values_[count];
};

// With shares, each is a member of the target.
template <class T>
__global__ void __launch_bounds__(block_threads)
    multiply_tiles(const __grid_constant__ Tiles tiles) {
  using Sums = Tile<T>;
  __shared__ Vector<std::int64_t, 2> shared[Sums::stage_elements * sizeof(T) / 16];
  T* const a_stage = reinterpret_cast<T*>(shared);
  T* const b_stage = a_stage + tile_depth * Sums::a_line;
  const Target& target = tiles.target;
  for (Index task = blockIdx.x; task < tiles.tasks; task += gridDim.x) {
    const Index top = task % tiles.row_tiles * Sums::rows;
    const Index left = task / tiles.row_tiles % tiles.column_tiles * Sums::columns;
    const Index share = task / tiles.row_tiles / tiles.column_tiles;
    if (target.part == Part::lower && top + Sums::rows <= left) continue;
    if (target.part == Part::upper && left + Sums::columns <= top) continue;
    const Index begin = share % tiles.shares * tiles.share_terms;
    const Index end = min(begin + tiles.share_terms, tiles.rows.matrix.columns);
    Fetch<T, Sums::rows> a(tiles.rows, share / tiles.shares, top);
    Fetch<T, Sums::columns> b(tiles.columns, share / tiles.shares, left);
#pragma unroll 1
    for (Index first = begin; first < end; first += stretch) {
      const Index stop = min(first + stretch, end);
      Sums sums;
      // Each round multiplies what the one before it fetched.
#pragma unroll 1
      for (Index term = first; term < stop + tile_depth; term += tile_depth) {
        if (term < stop) {
          a.load(term, stop);
          b.load(term, stop);
        }
        __syncthreads();
        if (term > first) sums.add_stage(a_stage, b_stage, tile_depth);
        __syncthreads();
        a.store(a_stage, Sums::a_line, [](int row) { return Sums::row_place(row); });
        b.store(b_stage, Sums::b_line, [](int column) { return Sums::column_place(column); });
      }
      constexpr int thread_rows = sizeof sums.sums / sizeof sums.sums[0];
#pragma unroll
      for (int e = 0; e < static_cast<int>(sizeof sums.sums / sizeof(T)); ++e) {
        const Index i = top + sums.first_row + 8 * (e % thread_rows);
        const Index j = left + sums.first_column + 4 * (e / thread_rows);
        const Wide<T> sum = widen(sums.sums[e % thread_rows][e / thread_rows]);
        if (target.has(i, j)) target.update<T>(share, i, j, sum, first == begin);
      }
    }
  }
}

template <class T>
__global__ void __launch_bounds__(block_threads)
    add_shares(const Target target, const Matrix partial, int shares, int members) {
  const int rows = static_cast<int>(partial.rows);
  const int columns = static_cast<int>(partial.columns);
  const int task = blockIdx.x * block_threads + threadIdx.x;
  const int i = task % rows;
  const int j = task / rows % columns;
  const int member = task / rows / columns;
  if (member >= members || !target.has(i, j)) return;
  Wide<T> sum{};
  for (int s = 0; s < shares; ++s) sum = sum + Elements<T>(partial, member * shares + s)(i, j);
  target.update<T>(member, i, j, sum, true);
}

}  // namespace

void multiply(const Batch& batch, const Product& product) {
  const Matrix& c = product.c;
  const Index terms = product.a.matrix.columns;
  if (c.rows == 0 || c.columns == 0 || terms == 0) return;
  const auto& [alpha, beta] = std::pair(product.alpha, product.beta);
  const Target target{c, alpha[0], alpha[1], beta[0], beta[1], product.part};
  launch_as(c.dtype, [&]<class T>(T) {
    Tiles tiles{product.a,
                {transpose(product.b.matrix), product.b.form, !product.b.is_upper},
                target,
                ceil_div(c.rows, Tile<T>::rows),
                ceil_div(c.columns, Tile<T>::columns),
                1,
                terms,
                0};
    const Index count = tiles.row_tiles * tiles.column_tiles * batch.members;
    const Index results = c.rows * c.columns * batch.members;
    const Index wanted = std::min({busy_blocks / count, terms / least_shared_terms,
                                   Scratch::part_bytes / size_of(c.dtype) / results});
    if (wanted > 1) {
      tiles.share_terms = round_up(ceil_div(terms, wanted), tile_depth);
      tiles.shares = ceil_div(terms, tiles.share_terms);
      const Matrix partial = matrix_at(batch.scratch.for_products(), c.dtype, c.rows, c.columns);
      tiles.target = {partial, 1, 0, 0, 0, product.part};
    }
    tiles.tasks = count * tiles.shares;
    multiply_tiles<T><<<grid_for(tiles.tasks), block_threads, 0, batch.stream>>>(tiles);
    if (wanted <= 1) return;
    add_shares<T><<<grid_for(ceil_div(results, block_threads)), block_threads, 0, batch.stream>>>(
        target, tiles.target.c, static_cast<int>(tiles.shares), static_cast<int>(batch.members));
  });
}

}  // namespace einfold::gpu::portable
