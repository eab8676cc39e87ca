// Interprets a formula. Its registers are in shared memory, but for the passing one, and each
// thread has several lanes, which spreads the cost of decoding. Threads meet only at barriers.
#include <algorithm>
#include <bit>
#include <span>

#include "base/formula_pairs.h"
#include "gpu/convert.cuh"
#include "gpu/sweep.h"

namespace einfold::gpu {
namespace {

using formula::from_word;
using formula::Instruction;
using formula::Op;
using formula::Sweep;
using formula::to_word;
using formula::Type;
using formula::Word;

// On an H100, 8 lanes are up to a quarter faster than 4.
constexpr int thread_lanes = 8;
constexpr unsigned most_sweep_threads = 128;
constexpr unsigned sweep_shared_bytes = 48 * 1024;  // what every GPU gives without being asked

// As `b`: there is no second argument to fetch.
constexpr std::uint8_t no_argument = 255;

#define EINFOLD_EACH_LANE _Pragma("unroll") for (int v = 0; v < thread_lanes; ++v)

// One axis is cut into a piece for each lane, and the sweep's extent there is that of a piece. A
// block's threads are a rectangle of kept by reduced positions, with sides that are powers of 2.
struct LaneShape {
  int axis;
  unsigned piece, whole_extent;
  std::int64_t steps[formula::most_operands];  // from one lane to the next, in elements
  unsigned kept_bits, reduced_bits;
  unsigned kept_blocks;
};

struct Words {
  Word at[thread_lanes];
};

struct alignas(16) TwoWords {
  Word first, second;
};

__device__ __noinline__ Word other_word(Op op, Type type, Word a, Word b, Word a2) {
  return op == Op::random ? formula::random_bits(a, b, a2)
                          : formula::evaluate_other(op, type, a, b);
}

__device__ __noinline__ formula::Pair other_pair(Op op, Type type, formula::Pair a,
                                                 formula::Pair b) {
  return formula::evaluate_pair(op, type, a, b);
}

__device__ __noinline__ Word load_narrow(const void* memory, std::int64_t offset, DType dtype) {
  const Number number = load_number(memory, offset, dtype);
  return dtype >= DType::float16 ? to_word(static_cast<float>(number.re)) : number.bits;
}

__device__ __noinline__ void store_narrow(void* memory, std::int64_t offset, DType dtype,
                                          Word word) {
  const bool is_float = dtype >= DType::float16;
  store_number(memory, offset, dtype,
               is_float ? real_number(from_word<float>(word)) : Number{0, 0, word, true, true});
}

// Calls to the rare operations take many registers, and so leave room for few threads. A kernel
// without them runs most formulas.
template <bool HasRare>
class Lanes {
 public:
  __device__ __forceinline__ Lanes(const Sweep& sweep, const LaneShape& shape, TwoWords* registers)
      : sweep_(sweep), shape_(shape), registers_(registers + threadIdx.x) {}

  // The sections share one loop, so that the code of execute() is there only once.
  __device__ __forceinline__ void run() {
    const bool is_row = sweep_.reduced_is_faster;
    const unsigned part = sweep_.parts == 1 ? 0 : blockIdx.x / shape_.kept_blocks;
    const unsigned bits = is_row ? shape_.reduced_bits : shape_.kept_bits;
    const unsigned fast = threadIdx.x & ((1U << bits) - 1);
    const unsigned row = is_row ? fast : threadIdx.x >> bits;
    const unsigned kept = ((blockIdx.x - part * shape_.kept_blocks) << shape_.kept_bits) +
                          (is_row ? threadIdx.x >> bits : fast);
    const unsigned stride = sweep_.parts << shape_.reduced_bits;
    unsigned next = part << shape_.reduced_bits;
    unsigned half = (1U << shape_.reduced_bits) / 2;
    int lanes_to_join = shape_.axis >= sweep_.kept_axes ? thread_lanes - 1 : 0;
    int begin = 0;
    int stop = sweep_.body;
    for (bool is_last = false;;) {
      for (int i = begin; i < stop; ++i) execute(sweep_.code[i], i >= sweep_.folds);
      if (is_last) return;
      begin = sweep_.folds;
      stop = sweep_.results;
      if (next < sweep_.reduced_positions) {
        move_to(kept, next + row);
        next += stride;
        begin = sweep_.body;
        is_last = sweep_.results == sweep_.end;
      } else if (lanes_to_join > 0) {
        active_ = 1;
        partner_ = (lanes_to_join / 2 * 2 * blockDim.x) + (lanes_to_join % 2);
        --lanes_to_join;
      } else if (half > 0) {
        __syncthreads();
        active_ = row < half ? thread_lanes : 0;
        partner_ = 2 * (half << (is_row ? 0 : shape_.kept_bits));
        half /= 2;
      } else {
        move_to(kept, 0);
        active_ = row > 0 ? 0 : (shape_.axis >= sweep_.kept_axes && active_ > 0 ? 1 : active_);
        partner_ = 0;
        part_ = part;
        begin = sweep_.results;
        stop = sweep_.end;
        is_last = true;
      }
    }
  }

 private:
  __device__ __forceinline__ void move_to(unsigned kept, unsigned reduced) {
    const bool is_inside = kept < sweep_.kept_positions && reduced < sweep_.reduced_positions;
    unsigned rest = kept;
    unsigned first = 0;  // lane 0's digit on the axis that is cut
#pragma unroll
    for (int axis = 0; axis < formula::most_axes; ++axis) {
      if (axis >= sweep_.axes) break;
      if (axis == sweep_.kept_axes) rest = reduced;
      digits_[axis] = rest;
      if (axis + 1 != sweep_.kept_axes && axis + 1 != sweep_.axes) {
        rest /= sweep_.extents[axis];
        digits_[axis] -= rest * sweep_.extents[axis];
      }
      if (axis == shape_.axis) first = digits_[axis];
    }
    active_ = 0;
    EINFOLD_EACH_LANE active_ +=
        is_inside && first + v * shape_.piece < shape_.whole_extent ? 1 : 0;
  }

  __device__ __forceinline__ TwoWords* slot(unsigned number, int v) const {
    return registers_ + (number * (thread_lanes / 2) + v / 2) * blockDim.x;
  }

  // `words` holds the passing register already.
  __device__ __forceinline__ void read(unsigned number, Words& words) const {
    if (number < formula::passing) {
#pragma unroll
      for (int v = 0; v < thread_lanes; v += 2) {
        const TwoWords two = *slot(number, v);
        words.at[v] = two.first;
        words.at[v + 1] = two.second;
      }
    } else if (number != formula::passing) {
      EINFOLD_EACH_LANE words.at[v] = sweep_.constants[number - formula::first_constant];
    }
  }

  __device__ __forceinline__ void read_partners(unsigned number, Words& words) const {
    EINFOLD_EACH_LANE {
      if (v < active_)
        words.at[v] = reinterpret_cast<const Word*>(slot(number, v))[v % 2 + partner_];
    }
  }

  // An accumulator's other lanes must stay as they are.
  __device__ __forceinline__ void write(unsigned number, const Words& words,
                                        bool only_active) const {
    if (number == formula::passing) return;
    if (only_active && active_ < thread_lanes) {
      EINFOLD_EACH_LANE {
        if (v < active_) reinterpret_cast<Word*>(slot(number, v))[v % 2] = words.at[v];
      }
      return;
    }
#pragma unroll
    for (int v = 0; v < thread_lanes; v += 2) *slot(number, v) = {words.at[v], words.at[v + 1]};
  }

  template <class T>
  __device__ __forceinline__ void move(bool loads, std::byte* data, std::int64_t offset,
                                       std::int64_t step) {
    T* elements = reinterpret_cast<T*>(data) + offset;
    if (loads) {
      EINFOLD_EACH_LANE last_.at[v] = v < active_ ? elements[v * step] : T{};
    } else {
      EINFOLD_EACH_LANE {
        if (v < active_) elements[v * step] = static_cast<T>(last_.at[v]);
      }
    }
  }

  __device__ __forceinline__ void access(const Instruction in) {
    const formula::Operand& operand = sweep_.operands[in.b2];
    const DType dtype = operand.dtype;
    const bool loads = in.op == Op::load;
    std::int64_t step = shape_.steps[in.b2];
    std::int64_t offset = std::int64_t{operand.part_stride} * part_;
#pragma unroll
    for (int axis = 0; axis < formula::most_axes; ++axis) {
      if (axis >= sweep_.axes) break;
      offset += digits_[axis] * operand.strides[axis];
    }
    if (dtype >= DType::complex64) {
      offset = 2 * offset + in.a2;
      step *= 2;
    }
    if (in.type == Type::real) {
      move<Word>(loads, operand.data, offset, step);
    } else if (dtype >= DType::float32 || dtype == DType::uint32) {
      move<std::uint32_t>(loads, operand.data, offset, step);
    } else if (in.op == Op::position) {
      EINFOLD_EACH_LANE last_.at[v] = reinterpret_cast<Word>(operand.data) + offset + v * step;
    } else if (dtype == DType::int64 || dtype == DType::uint64) {
      move<Word>(loads, operand.data, offset, step);
    } else if (dtype == DType::int32) {
      move<std::int32_t>(loads, operand.data, offset, step);
    } else if (dtype == DType::boolean || dtype == DType::uint8) {
      move<std::uint8_t>(loads, operand.data, offset, step);
      if (dtype == DType::boolean) EINFOLD_EACH_LANE last_.at[v] = last_.at[v] != 0;
    } else if (HasRare) {
      EINFOLD_EACH_LANE {
        if (v < active_ && loads) last_.at[v] = load_narrow(operand.data, offset + v * step, dtype);
        if (v < active_ && !loads)
          store_narrow(operand.data, offset + v * step, dtype, last_.at[v]);
      }
    }
  }

  __device__ __forceinline__ void execute(const Instruction in, bool is_fold) {
    Words& a = last_;
    if (in.op <= Op::position) {
      if (in.op == Op::store) read(in.a, a);
      access(in);
      if (in.op != Op::store) write(in.out, a, false);
      return;
    }
    Words b = a;
    if (partner_ != 0) {
      read_partners(in.a, b);
    } else if (in.b != no_argument) {
      read(in.b, b);
    }
    if (in.op == Op::select || (HasRare && (in.op == Op::random || formula::takes_pairs(in)))) {
      execute_wide(in, b, is_fold);
    } else {
      read(in.a, a);
      compute(in, b);
    }
    write(in.out, a, is_fold);
  }

  __device__ __forceinline__ void compute(const Instruction in, const Words& b) {
    Words& a = last_;
    const auto each = [&]<class T>(T, const auto& function) {
      EINFOLD_EACH_LANE a.at[v] = to_word(function(from_word<T>(a.at[v]), from_word<T>(b.at[v])));
      return true;
    };
    const auto exp_or_log = [&]<class T>(T) {
      if (in.op == Op::exp) return each(T{}, [](T x, T) -> T { return std::exp(x); });
      return each(T{}, [](T x, T) -> T { return std::log(x); });
    };
    if (in.op >= Op::add && in.op <= Op::multiply) {  // most instructions, which skip the search
      if (in.type == Type::real && formula::visit_arithmetic<double>(in.op, each)) return;
      if (in.type == Type::single && formula::visit_arithmetic<float>(in.op, each)) return;
    }
    if (formula::visit_basic(in.op, in.type, each)) return;
    if (in.op == Op::exp || in.op == Op::log) {
      in.type == Type::real ? exp_or_log(0.0) : exp_or_log(0.0F);
    } else if (HasRare) {
      EINFOLD_EACH_LANE a.at[v] = other_word(in.op, in.type, a.at[v], b.at[v], 0);
    }
  }

  // Those with more than two arguments.
  __device__ __forceinline__ void execute_wide(const Instruction in, const Words& b, bool is_fold) {
    Words& a = last_;
    Words a2 = a;
    Words b2 = a;
    read(in.a, a);
    read(in.a2, a2);
    if (!HasRare || in.op == Op::select) {
      EINFOLD_EACH_LANE a.at[v] = a.at[v] != 0 ? b.at[v] : a2.at[v];
    } else if (in.op == Op::random) {
      EINFOLD_EACH_LANE a.at[v] = other_word(in.op, in.type, a.at[v], b.at[v], a2.at[v]);
    } else {
      partner_ != 0 ? read_partners(in.a2, b2) : read(in.b2, b2);
      EINFOLD_EACH_LANE {
        const formula::Pair pair =
            other_pair(in.op, in.type, {a.at[v], a2.at[v]}, {b.at[v], b2.at[v]});
        a.at[v] = pair.first;
        a2.at[v] = pair.second;
      }
      write(in.out2, a2, is_fold);
    }
  }

  const Sweep& sweep_;
  const LaneShape& shape_;
  TwoWords* registers_;
  Words last_{};  // the passing register
  unsigned digits_[formula::most_axes]{};
  int active_ = 0;        // the lanes that have a position, which are the first
  unsigned partner_ = 0;  // while accumulators are joined: how many words on the other one is
  unsigned part_ = 0;
};

#undef EINFOLD_EACH_LANE

template <bool HasRare>
__global__ void __launch_bounds__(most_sweep_threads)
    sweep_kernel(const Sweep sweep, const LaneShape shape) {
  extern __shared__ TwoWords sweep_registers[];
  Lanes<HasRare>(sweep, shape, sweep_registers).run();
}

static_assert(sizeof(Sweep) + sizeof(LaneShape) <= 4096, "all that a kernel's arguments may take");

struct Found {
  template <class T, class Function>
  __host__ __device__ bool operator()(T, const Function&) const {
    return true;
  }
};

bool has_rare(const Sweep& sweep) {
  const auto is_rare = [&](const Instruction& in) {
    if (in.op <= Op::position) {
      const DType dtype = sweep.operands[in.b2].dtype;
      return dtype == DType::int8 || dtype == DType::int16 || dtype == DType::uint16 ||
             dtype == DType::float16 || dtype == DType::bfloat16;
    }
    const bool is_inlined = in.op == Op::select || in.op == Op::exp || in.op == Op::log ||
                            formula::visit_basic(in.op, in.type, Found{});
    return in.type == Type::complex || !is_inlined;
  };
  return std::any_of(sweep.code, sweep.code + sweep.end, is_rare);
}

// An argument that is passed costs nothing as the first.
void spare_fetches(Sweep& sweep) {
  for (Instruction& in : std::span(sweep.code, sweep.code + sweep.folds)) {
    const bool commutes = (in.op == Op::add || in.op == Op::multiply) && in.type != Type::complex;
    if (commutes && in.b == formula::passing) std::swap(in.a, in.b);
    const bool is_unary = in.op == Op::copy || (in.op >= Op::to_integer && in.op < Op::less) ||
                          (in.op >= Op::negative && in.op < Op::atan2);
    if (is_unary) in.b = no_argument;
  }
}

// The longest axis wastes the fewest lanes.
LaneShape cut_into_lanes(Sweep& sweep) {
  if (sweep.axes == 0) sweep.extents[0] = sweep.axes = sweep.kept_axes = 1;
  LaneShape shape{};
  shape.axis =
      static_cast<int>(std::max_element(sweep.extents, sweep.extents + sweep.axes) - sweep.extents);
  shape.whole_extent = sweep.extents[shape.axis];
  shape.piece = (shape.whole_extent + thread_lanes - 1) / thread_lanes;
  if (shape.piece > 1024) shape.piece = (shape.piece + 31) / 32 * 32;  // lanes start at whole lines
  sweep.extents[shape.axis] = shape.piece;
  std::uint32_t& positions =
      shape.axis < sweep.kept_axes ? sweep.kept_positions : sweep.reduced_positions;
  positions = positions / shape.whole_extent * shape.piece;
  for (int i = 0; i < sweep.operand_count; ++i)
    shape.steps[i] = sweep.operands[i].strides[shape.axis] * shape.piece;
  return shape;
}

unsigned bits_for(unsigned count) { return std::bit_width(count - 1); }

}  // namespace

cudaError_t launch(Sweep sweep, cudaStream_t stream) {
  spare_fetches(sweep);
  LaneShape shape = cut_into_lanes(sweep);
  const unsigned thread_bytes = std::max(sweep.registers, 1) * thread_lanes * sizeof(Word);
  const unsigned threads =
      std::min(std::bit_floor(sweep_shared_bytes / thread_bytes), most_sweep_threads);
  const unsigned bits = bits_for(threads);
  const unsigned length_bits = bits_for((sweep.reduced_positions + sweep.parts - 1) / sweep.parts);
  // Neighbours in memory get 32 threads in a row. Beyond that, a thread had better loop over
  // reduced positions than join its result with others'.
  const unsigned wanted = sweep.reduced_is_faster
                              ? std::min(length_bits, std::max(length_bits, 10U) - 5)
                              : std::min(length_bits, bits - std::min(bits, 6U));
  const unsigned least = bits - std::min(bits, bits_for(sweep.kept_positions));
  shape.reduced_bits = sweep.results == sweep.end ? 0 : std::clamp(wanted, least, bits);
  shape.kept_bits = bits - shape.reduced_bits;
  shape.kept_blocks = ((sweep.kept_positions - 1) >> shape.kept_bits) + 1;
  const auto kernel = has_rare(sweep) ? sweep_kernel<true> : sweep_kernel<false>;
  kernel<<<shape.kept_blocks * sweep.parts, threads, threads * thread_bytes, stream>>>(sweep,
                                                                                       shape);
  return cudaGetLastError();
}

}  // namespace einfold::gpu
