// Interprets a formula. Its registers are in shared memory, but for the passing one, and each
// thread has several lanes, which spreads the cost of decoding. Threads meet only at barriers.
#include <algorithm>
#include <bit>

#include "base/formula_pairs.h"
#include "gpu/convert.cuh"
#include "gpu/sweep.h"

#ifndef EINFOLD_SWEEP_LANES
#define EINFOLD_SWEEP_LANES 4
#endif

namespace einfold::gpu {
namespace {

using formula::from_word;
using formula::Instruction;
using formula::Op;
using formula::Sweep;
using formula::to_word;
using formula::Type;
using formula::Word;

constexpr int thread_lanes = EINFOLD_SWEEP_LANES;
constexpr unsigned most_sweep_threads = 128;
constexpr unsigned sweep_shared_bytes = 48 * 1024;  // what every GPU gives without being asked

// Lanes keep their digits for this many axes. With more, each access works them out.
constexpr int quick_axes = 3;

#define EINFOLD_EACH_LANE _Pragma("unroll") for (int v = 0; v < thread_lanes; ++v)

// A block's lanes are a rectangle of kept by reduced positions, with sides that are powers of 2.
struct LaneShape {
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

__device__ __noinline__ void store_short(void* memory, std::int64_t offset, DType dtype,
                                         Word word) {
  store_number(memory, offset, dtype, real_number(from_word<float>(word)));
}

// Calls to the rare operations take many registers, and so leave room for few threads. A kernel
// without them runs most formulas.
template <bool HasRare>
class Lanes {
 public:
  __device__ __forceinline__ Lanes(const Sweep& sweep, LaneShape shape, TwoWords* registers)
      : sweep_(sweep), shape_(shape), registers_(registers) {}

  // The sections share one loop, so that the code of execute() is there only once.
  __device__ __forceinline__ void run() {
    const unsigned part = blockIdx.x / shape_.kept_blocks;
    const unsigned first_kept = (blockIdx.x - part * shape_.kept_blocks) << shape_.kept_bits;
    const unsigned length = (sweep_.reduced_positions + sweep_.parts - 1) / sweep_.parts;
    const unsigned end = min(sweep_.reduced_positions, (part + 1) * length);
    unsigned next = part * length;
    unsigned half = (1U << shape_.reduced_bits) / 2;
    int begin = 0;
    int stop = sweep_.body;
    active_ = ~0U;
    for (bool is_last = false;;) {
      for (int i = begin; i < stop; ++i) execute(sweep_.code[i]);
      if (is_last) return;
      if (next < end) {
        move_to(first_kept, next, end);
        next += 1U << shape_.reduced_bits;
        begin = sweep_.body;
        stop = sweep_.results;
        is_last = sweep_.results == sweep_.end;
      } else if (half > 0) {
        __syncthreads();
        move_to(first_kept, 0, half, false);
        partner_ = half << (sweep_.reduced_is_faster ? 0 : shape_.kept_bits);
        half /= 2;
        begin = sweep_.folds;
        stop = sweep_.results;
      } else {
        move_to(first_kept, 0, 1);
        partner_ = 0;
        part_ = part;
        begin = sweep_.results;
        stop = sweep_.end;
        is_last = true;
      }
    }
  }

 private:
  __device__ __forceinline__ bool is_active(int v) const { return (active_ >> v & 1U) != 0; }

  // A lane past the end takes position 0, which it may read.
  __device__ __forceinline__ void move_to(unsigned first_kept, unsigned first_reduced, unsigned end,
                                          bool needs_digits = true) {
    active_ = 0;
    EINFOLD_EACH_LANE {
      const unsigned lane = v * blockDim.x + threadIdx.x;
      const unsigned bits = sweep_.reduced_is_faster ? shape_.reduced_bits : shape_.kept_bits;
      const unsigned fast = lane & ((1U << bits) - 1);
      unsigned kept = first_kept + (sweep_.reduced_is_faster ? lane >> bits : fast);
      unsigned reduced = first_reduced + (sweep_.reduced_is_faster ? fast : lane >> bits);
      if (kept < sweep_.kept_positions && reduced < end) {
        active_ |= 1U << v;
      } else {
        kept = reduced = 0;
      }
      if (sweep_.axes <= 1 || sweep_.axes > quick_axes || !needs_digits) {
        digits_[0][v] = sweep_.kept_axes > 0 || sweep_.axes > 1 ? kept : reduced;
        digits_[1][v] = reduced;
        continue;
      }
#pragma unroll
      for (int axis = 0; axis < quick_axes; ++axis)
        digits_[axis][v] = next_digit(axis, kept, reduced);
    }
  }

  __device__ __forceinline__ unsigned next_digit(int axis, unsigned& kept,
                                                 unsigned& reduced) const {
    if (axis >= sweep_.axes) return 0;
    const unsigned rest = axis < sweep_.kept_axes ? kept : reduced;
    if (axis + 1 == sweep_.kept_axes || axis + 1 == sweep_.axes) return rest;
    const unsigned quotient = rest / sweep_.extents[axis];
    if (axis < sweep_.kept_axes) {
      kept = quotient;
    } else {
      reduced = quotient;
    }
    return rest - quotient * sweep_.extents[axis];
  }

  __device__ __forceinline__ Word offset_of(int operand, int v) const {
    const auto stride = [&](int axis) -> Word { return sweep_.operands[operand].strides[axis]; };
    if (sweep_.axes <= 1) return digits_[0][v] * stride(0);
    if (!HasRare || sweep_.axes <= quick_axes) {
      return digits_[0][v] * stride(0) + digits_[1][v] * stride(1) + digits_[2][v] * stride(2);
    }
    unsigned kept = digits_[0][v];
    unsigned reduced = digits_[1][v];
    Word offset = 0;
#pragma unroll 1
    for (int axis = 0; axis < sweep_.axes; ++axis)
      offset += next_digit(axis, kept, reduced) * stride(axis);
    return offset;
  }

  __device__ __forceinline__ TwoWords* slot(unsigned number, int v, unsigned thread) const {
    return registers_ + (number * (thread_lanes / 2) + v / 2) * blockDim.x + thread;
  }

  __device__ __forceinline__ Words read(unsigned number) const {
    Words words = last_;
    if (number >= formula::first_constant) {
      EINFOLD_EACH_LANE words.at[v] = sweep_.constants[number - formula::first_constant];
    } else if (number != formula::passing) {
#pragma unroll
      for (int v = 0; v < thread_lanes; v += 2) {
        const TwoWords two = *slot(number, v, threadIdx.x);
        words.at[v] = two.first;
        words.at[v + 1] = two.second;
      }
    }
    return words;
  }

  // Only active lanes touch an accumulator while its copies are joined.
  __device__ __forceinline__ Words read_partners(unsigned number) const {
    Words words;
    EINFOLD_EACH_LANE {
      const unsigned lane = v * blockDim.x + threadIdx.x + (is_active(v) ? partner_ : 0);
      const unsigned other = lane / blockDim.x;
      words.at[v] =
          reinterpret_cast<const Word*>(slot(number, other, lane - other * blockDim.x))[other % 2];
    }
    return words;
  }

  __device__ __forceinline__ void write(unsigned number, const Words& words) const {
    if (number == formula::passing) return;
#pragma unroll
    for (int v = 0; v < thread_lanes; v += 2) {
      TwoWords* two = slot(number, v, threadIdx.x);
      if (is_active(v) && is_active(v + 1)) {
        *two = {words.at[v], words.at[v + 1]};
      } else if (is_active(v)) {  // a thread's active lanes need not be its first
        two->first = words.at[v];
      } else if (is_active(v + 1)) {
        two->second = words.at[v + 1];
      }
    }
  }

  template <class T>
  __device__ __forceinline__ void move(bool loads, std::byte* data, const Words& offsets,
                                       Words& words) const {
    T* elements = reinterpret_cast<T*>(data);
    if (loads) {
      EINFOLD_EACH_LANE words.at[v] = elements[static_cast<std::int64_t>(offsets.at[v])];
    } else {
      EINFOLD_EACH_LANE {
        if (is_active(v))
          elements[static_cast<std::int64_t>(offsets.at[v])] = static_cast<T>(words.at[v]);
      }
    }
  }

  __device__ __forceinline__ void access(const Instruction in, Words& words) const {
    std::byte* data = sweep_.operands[in.b2].data;
    const DType dtype = sweep_.operands[in.b2].dtype;
    const bool loads = in.op == Op::load;
    Words offsets;
    EINFOLD_EACH_LANE offsets.at[v] = offset_of(in.b2, v);
    if (part_ != 0 || dtype >= DType::complex64) {
      const Word start = Word{part_} * sweep_.operands[in.b2].part_stride;
      EINFOLD_EACH_LANE offsets.at[v] =
          (offsets.at[v] + start) * (dtype >= DType::complex64 ? 2 : 1) + in.a2;
    }
    if (in.op == Op::position) {
      EINFOLD_EACH_LANE words.at[v] = offsets.at[v] + reinterpret_cast<Word>(data);
    } else if (in.type == Type::real || dtype == DType::int64 || dtype == DType::uint64) {
      move<Word>(loads, data, offsets, words);
    } else if (dtype >= DType::float32 || dtype == DType::uint32) {
      move<std::uint32_t>(loads, data, offsets, words);
    } else if (dtype == DType::int32) {
      move<std::int32_t>(loads, data, offsets, words);
    } else if (dtype == DType::boolean || dtype == DType::uint8 ||
               (dtype == DType::int8 && !loads)) {
      move<std::uint8_t>(loads, data, offsets, words);
      if (dtype == DType::boolean) EINFOLD_EACH_LANE words.at[v] = words.at[v] != 0;
    } else if (!HasRare) {
      return;
    } else if (loads) {
      EINFOLD_EACH_LANE words.at[v] = load_narrow(data, offsets.at[v], dtype);
    } else if (dtype < DType::float16) {
      move<std::uint16_t>(loads, data, offsets, words);
    } else {
      EINFOLD_EACH_LANE {
        if (is_active(v)) store_short(data, offsets.at[v], dtype, words.at[v]);
      }
    }
  }

  __device__ __forceinline__ void execute(const Instruction in) {
    Words a = read(in.a);
    if (in.op <= Op::position) {
      access(in, a);
      last_ = a;
      if (in.op != Op::store) write(in.out, a);
      return;
    }
    const Words b = partner_ != 0 ? read_partners(in.a) : read(in.b);
    const auto each = [&]<class T>(T, const auto& function) {
      EINFOLD_EACH_LANE a.at[v] = to_word(function(from_word<T>(a.at[v]), from_word<T>(b.at[v])));
      return true;
    };
    const auto exp_or_log = [&]<class T>(T) {
      if (in.op == Op::exp) return each(T{}, [](T x, T) -> T { return std::exp(x); });
      return each(T{}, [](T x, T) -> T { return std::log(x); });
    };
    if (HasRare && formula::takes_pairs(in)) {
      Words a2 = read(in.a2);
      const Words b2 = partner_ != 0 ? read_partners(in.a2) : read(in.b2);
      EINFOLD_EACH_LANE {
        const formula::Pair pair =
            other_pair(in.op, in.type, {a.at[v], a2.at[v]}, {b.at[v], b2.at[v]});
        a.at[v] = pair.first;
        a2.at[v] = pair.second;
      }
      write(in.out2, a2);
    } else if (in.op == Op::exp || in.op == Op::log) {
      in.type == Type::real ? exp_or_log(0.0) : exp_or_log(0.0F);
    } else if (!formula::visit_basic(in.op, in.type, each)) {
      const Words a2 = read(in.a2);
      if (in.op == Op::select) {
        EINFOLD_EACH_LANE a.at[v] = a.at[v] != 0 ? b.at[v] : a2.at[v];
      } else if (HasRare) {
        EINFOLD_EACH_LANE a.at[v] = other_word(in.op, in.type, a.at[v], b.at[v], a2.at[v]);
      }
    }
    last_ = a;
    write(in.out, a);
  }

  const Sweep& sweep_;
  LaneShape shape_;
  TwoWords* registers_;
  Words last_{};  // the passing register
  unsigned digits_[quick_axes][thread_lanes]{};
  unsigned active_ = 0;   // one bit for each lane
  unsigned partner_ = 0;  // while accumulators are joined: how many lanes on the other one is
  unsigned part_ = 0;
};

#undef EINFOLD_EACH_LANE

template <bool HasRare>
__global__ void __launch_bounds__(most_sweep_threads)
    sweep_kernel(const Sweep sweep, const LaneShape shape) {
  extern __shared__ TwoWords sweep_registers[];
  Lanes<HasRare>(sweep, shape, sweep_registers).run();
}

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
  return sweep.axes > quick_axes || std::any_of(sweep.code, sweep.code + sweep.end, is_rare);
}

unsigned bits_for(unsigned count) { return std::bit_width(count - 1); }

}  // namespace

cudaError_t launch(const Sweep& sweep, cudaStream_t stream) {
  const unsigned thread_bytes = std::max(sweep.registers, 1) * thread_lanes * sizeof(Word);
  const unsigned threads =
      std::min(std::bit_floor(sweep_shared_bytes / thread_bytes), most_sweep_threads);
  const unsigned bits = bits_for(threads * thread_lanes);
  const unsigned length_bits = bits_for((sweep.reduced_positions + sweep.parts - 1) / sweep.parts);
  // Neighbours in memory get at least 32 lanes in a row. Beyond that, a lane had better loop over
  // reduced positions than join its result with others'.
  unsigned reduced_bits = sweep.reduced_is_faster
                              ? std::min(length_bits, std::max(length_bits, 9U) - 4)
                              : std::min(length_bits, bits - std::min(bits, 7U));
  reduced_bits =
      std::clamp(reduced_bits, bits - std::min(bits, bits_for(sweep.kept_positions)), bits);
  if (sweep.results == sweep.end) reduced_bits = 0;
  const unsigned kept_bits = bits - reduced_bits;
  const LaneShape shape{kept_bits, reduced_bits, ((sweep.kept_positions - 1) >> kept_bits) + 1};
  const auto kernel = has_rare(sweep) ? sweep_kernel<true> : sweep_kernel<false>;
  kernel<<<shape.kept_blocks * sweep.parts, threads, threads * thread_bytes, stream>>>(sweep,
                                                                                       shape);
  return cudaGetLastError();
}

}  // namespace einfold::gpu
