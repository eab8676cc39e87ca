// A product by boxes that cover runs of memory in all three tensors. Every type is summed in
// float64, on Hopper's tensor cores. An element is `Parts` numbers: one, or two if it is complex.
#include <algorithm>

#include "gpu/early_launch.cuh"
#include "gpu/nvidia/box_parts.cuh"
#include "gpu/nvidia/boxed.h"
#include "gpu/nvidia/warpgroup.cuh"

namespace einfold::gpu {
namespace {

constexpr int multiplying_threads = 32 * multiplying_warps;
constexpr int box_threads = moving_threads + multiplying_threads;

// Enough blocks pack on each multiprocessor for some to load while others write.
constexpr int packing_blocks = 4;

struct Operands {
  const char* at[2];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// Device code may read these, but not call the host's functions or index its arrays.
template <int Parts>
constexpr int shape_count = part_shape_count(Parts == 2);
template <int Shape>
constexpr PartShape shape_of = part_shapes[Shape];

__device__ __forceinline__ void await_own_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

// Threads may come to a barrier of this kind from different places, unlike to __syncthreads().
template <int Barrier>
__device__ __forceinline__ void meet(int threads) {
  asm volatile("bar.sync %0, %1;" ::"n"(Barrier), "r"(threads) : "memory");
}

__device__ __forceinline__ void arrive_as_warp(const std::uint64_t& barrier) {
  __syncwarp();
  if (threadIdx.x % 32 == 0) barrier_arrive(address_of(&barrier));
}

// The barriers of a stage or a buffer of results.
struct Slot {
  std::uint64_t filled, emptied;
};

// A position in a ring of slots. The producer is one lap ahead, so it finds each empty at first.
struct Ring {
  int slot = 0;
  unsigned lap = 0;

  __device__ __forceinline__ void await_filled(const Slot* slots) const {
    barrier_wait(address_of(&slots[slot].filled), lap);
  }
  __device__ __forceinline__ void await_emptied(const Slot* slots) const {
    barrier_wait(address_of(&slots[slot].emptied), lap + 1);
  }
  __device__ __forceinline__ void advance(int slots) {
    if (++slot < slots) return;
    slot = 0;
    ++lap;
  }
};

// What a block shares, beside the dynamic memory that BoxedParams lays out.
struct Block {
  Slot stages[max_box_stages], buffers[2];
  Part parts[max_box_parts];
  LinePlaces lines;
};

// A block's work: a turn is one step of one box.
struct Turns {
  int first_step, steps, boxes;

  __device__ explicit Turns(const BoxedParams& params)
      : first_step(blockIdx.y * params.shares.length),
        steps(min(params.shares.length, params.steps - first_step)),
        boxes((params.boxes - 1 - blockIdx.x) / gridDim.x + 1) {}

  __device__ unsigned box(unsigned own) const { return blockIdx.x + own * gridDim.x; }
};

__device__ __forceinline__ int busy_warps(const BoxedParams& params) {
  return min(params.parts, multiplying_warps);
}

// The multiplying threads fill in the tables, while the others find their own places.
__device__ __forceinline__ void prepare(const BoxedParams& params, Block& block, Spot* tables,
                                        int thread) {
  // Each kind of entry begins at the thread after the last kind's end.
  int next = thread;
  const auto deal = [&](int count, const auto& fill) {
    for (; next < count; next += multiplying_threads) fill(next);
    next -= count;
  };
#pragma unroll 1
  for (int tensor = 0; tensor < 3; ++tensor) {
    const BoxSide& side = params.sides[tensor];
    deal(side.packed ? 0 : side.entries,
         [&](int run) { find_run(params, tensor, run, tables + side.first_entry); });
  }
  // The terms that pad a box to whole fragments stay zero.
  deal(params.pads_terms ? params.stages * params.stage_bytes / vector_bytes : 0,
       [&](int i) { tables[params.sides[0].start / vector_bytes + i] = {}; });
  fence_bulk_copies();
  meet<0>(box_threads);

  // The first loads are now under way.
  next = thread;
  deal(max_box_parts, [&](int i) {
    if (i < params.parts) block.parts[i] = find_part(params, address_of(tables), i);
  });
#pragma unroll 1
  for (int tensor = 0; tensor < 2; ++tensor) {
    const int lines = tensor == 0 ? params.row_parts * params.part_rows
                                  : params.column_parts * params.part_columns;
    const unsigned role = 1U << (tensor == 0 ? BoxAxis::row : BoxAxis::column);
    deal(lines, [&](int i) {
      block.lines[tensor][i] = find_in_box(params, params.sides[tensor], role, i, 2).place;
    });
  }
  meet<2>(multiplying_threads);
}

template <class Real, int Parts, int Shape = 0>
__device__ __forceinline__ void multiply_boxes(const BoxedParams& params, Block& block, int warp) {
  if constexpr (Shape + 1 < shape_count<Parts>) {
    if (params.shape != Shape) return multiply_boxes<Real, Parts, Shape + 1>(params, block, warp);
  }
  const Turns turns(params);
  PartSums<Real, Parts, shape_of<Shape>.rows, shape_of<Shape>.columns> sums;
  Ring stage;
  Ring buffer;
  const auto await_stage = [&] {
    stage.await_filled(block.stages);
    return stage.slot * params.stage_bytes;
  };
  const auto release_stage = [&] {
    arrive_as_warp(block.stages[stage.slot].emptied);
    stage.advance(params.stages);
  };
#pragma unroll 1
  for (int boxes = turns.boxes, number = warp; boxes > 0;) {
    const Part part = block.parts[number];
    sums.add(params, part, turns.steps, await_stage(), [&] {
      release_stage();
      return await_stage();
    });
    number += multiplying_warps;
    const bool is_last = number >= params.parts;
    if (is_last) release_stage();
    if (params.result_buffers == 0) meet<1>(32 * busy_warps(params));
    buffer.await_emptied(block.buffers);
    sums.flush(part, buffer.slot * params.slices * params.sides[2].bytes, block.lines);
    if (!is_last) continue;
    arrive_as_warp(block.buffers[buffer.slot].filled);
    buffer.advance(params.result_buffers);
    number = warp;
    --boxes;
  }
}

template <class Real, int Parts>
__device__ __forceinline__ void load_boxes(const BoxedParams& params, Block& block, Spot* tables,
                                           const Operands& operands) {
  const auto mover = [&](int tensor) {
    const BoxSide& side = params.sides[tensor];
    return BoxMover<Real, Parts>(params, tensor, threadIdx.x, operands.at[tensor],
                                 address_of(tables) + side.start, tables + side.first_entry);
  };
  const BoxMover<Real, Parts> movers[] = {mover(0), mover(1)};
  const Turns turns(params);
  Ring stage;
  Ring buffer;
  Origin origins{};  // each lane has those of one of 32 turns
  unsigned changed[2] = {};
#pragma unroll 1
  for (int turn = 0, step = 0; turn < turns.boxes * turns.steps; ++turn) {
    const int lane = turn % 32;
    if (lane == 0) {
      const unsigned own = turn + threadIdx.x % 32;
      origins =
          find_origin(params, turns.box(own / turns.steps), turns.first_step + own % turns.steps);
      // A small operand is often in the stage already.
      for (int tensor = 0; tensor < 2; ++tensor) {
        const bool moved =
            origins.offsets[tensor] != __shfl_up_sync(~0U, origins.offsets[tensor], params.stages);
        const bool cut = origins.guard != __shfl_up_sync(~0U, origins.guard, params.stages);
        changed[tensor] = __ballot_sync(
            ~0U, moved || cut || threadIdx.x % 32 < params.stages || params.result_buffers == 0);
      }
    }
    if (turn == 0) {
      meet<0>(box_threads);
      await_earlier_kernels();
    }
    if (params.result_buffers == 0 && step == 0) {
      buffer.await_emptied(block.buffers);
      buffer.advance(1);
      fence_bulk_copies();
    }
    stage.await_emptied(block.stages);
    const SharedAddress filled = address_of(&block.stages[stage.slot].filled);
    const unsigned guard = __shfl_sync(~0U, origins.guard, lane);
    int bulk_bytes = 0;
#pragma unroll
    for (int tensor = 1; tensor >= 0; --tensor) {
      if ((changed[tensor] >> lane & 1) == 0) continue;
      const BoxSide& side = params.sides[tensor];
      const std::int64_t offset = __shfl_sync(~0U, origins.offsets[tensor], lane);
      const int shift = stage.slot * params.stage_bytes;
      if (!side.packed) {
        movers[tensor].load({offset, shift, guard}, params.guard_mask);
      } else if (threadIdx.x == 0) {
        bulk_copy(address_of(tables) + side.start + shift, operands.at[tensor] + offset, side.bytes,
                  filled);
        bulk_bytes += side.bytes;
      }
    }
    if (threadIdx.x == 0) barrier_expect(filled, bulk_bytes);
    barrier_arrive_after_copies(filled);
    stage.advance(params.stages);
    if (++step == turns.steps) step = 0;
  }
  await_own_copies();
}

// Adds up the slices of each box's results, and writes them to c.
template <class Real, int Parts>
__device__ __forceinline__ void store_boxes(const BoxedParams& params, Block& block, Spot* tables,
                                            Vector<Real, Parts>* c, bool accumulate) {
  const BoxSide& side = params.sides[2];
  const int thread = threadIdx.x - params.loading_threads;
  const BoxMover<Real, Parts> mover(params, 2, thread, c + blockIdx.y * params.shares.stride,
                                    address_of(tables) + side.start, tables + side.first_entry);
  meet<0>(box_threads);
  await_earlier_kernels();
  const Turns turns(params);
  Ring buffer;
  Origin origins{};  // each lane has that of one of 32 boxes
#pragma unroll 1
  for (int box = 0; box < turns.boxes; ++box) {
    if (box % 32 == 0) origins = find_origin(params, turns.box(box + thread % 32), 0);
    const Spot origin{__shfl_sync(~0U, origins.offsets[2], box % 32),
                      buffer.slot * params.slices * side.bytes,
                      __shfl_sync(~0U, origins.guard, box % 32)};
    const auto store = [&](int slices, bool adds) {
      mover.for_each(origin, [&]<class Unit>(Unit* target, int place, unsigned guard) {
        if ((guard & params.guard_mask) != 0) return;
        const auto slice = [&](int i) { return shared_at<Unit>(place + i * side.bytes); };
        Unit total = slice(0);
#pragma unroll 1
        for (int i = 1; i < slices + adds; ++i) {
          const Unit more = i < slices ? slice(i) : *target;
          for (int x = 0; x < sizeof(Unit) / sizeof(Real); ++x) total.at[x] += more.at[x];
        }
        *target = total;
      });
    };
    buffer.await_filled(block.buffers);
    if (params.slices == 1 && !accumulate) {
      store(1, false);  // compiles to a plain copy
    } else {
      store(params.slices, accumulate);
    }
    arrive_as_warp(block.buffers[buffer.slot].emptied);
    buffer.advance(params.result_buffers);
  }
}
#endif

template <class Real, int Parts>
__global__ void __launch_bounds__(box_threads, 1)
    boxed(const __grid_constant__ BoxedParams params, const __grid_constant__ Operands operands,
          Vector<Real, Parts>* c, bool accumulate) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  __shared__ Block block;
  extern __shared__ Spot tables[];
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);  // so the compiler knows it is uniform
  // The threads that move give most of their registers to those that multiply.
  if (warp < moving_threads / 32) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 64;");
    if (threadIdx.x < max_box_stages) {
      barrier_init(address_of(&block.stages[threadIdx.x].filled), params.loading_threads + 1);
      barrier_init(address_of(&block.stages[threadIdx.x].emptied), busy_warps(params));
    }
    if (threadIdx.x < 2) {
      barrier_init(address_of(&block.buffers[threadIdx.x].filled), busy_warps(params));
      barrier_init(address_of(&block.buffers[threadIdx.x].emptied), params.sides[2].threads / 32);
    }
    if (warp < params.loading_threads / 32) {
      load_boxes<Real, Parts>(params, block, tables, operands);
    } else if (warp < (params.loading_threads + params.sides[2].threads) / 32) {
      store_boxes(params, block, tables, c, accumulate);
    } else {
      meet<0>(box_threads);
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 192;");
    prepare(params, block, tables, threadIdx.x - moving_threads);
    const int own = warp - moving_threads / 32;
    if (own < params.parts) multiply_boxes<Real, Parts>(params, block, own);
  }
#endif
}

// Writes the images of operand blockIdx.y, numbered in its own order, if that is packed.
template <class Real, int Parts>
__global__ void __launch_bounds__(packing_threads, packing_blocks)
    pack_boxes(const __grid_constant__ BoxedParams params,
               const __grid_constant__ Operands operands, char* workspace) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ Spot tables[];
  const int tensor = blockIdx.y;
  const BoxSide& side = params.sides[tensor];
  if (!side.packed || blockIdx.x >= side.images) return;
  auto* image = reinterpret_cast<uint4*>(tables + side.entries);
  const int vectors = side.bytes / vector_bytes;
  for (int run = packing_threads - 1 - threadIdx.x; run < side.entries; run += packing_threads)
    find_run(params, tensor, run, tables);
  for (int i = threadIdx.x; i < vectors; i += packing_threads) image[i] = {};
  const BoxMover<Real, Parts> mover(params, tensor, threadIdx.x, operands.at[tensor],
                                    address_of(image), tables);
  await_earlier_kernels();
  for (unsigned number = blockIdx.x; number < side.images; number += gridDim.x) {
    Spot origin{};
#pragma unroll 1
    for (unsigned i = 0, rest = number; i < side.axis_count; ++i) {
      const BoxAxis& axis = params.axes[side.order[i]];
      if (axis.tiles == 1) continue;
      const int index = take_digit(rest, axis.tiles, axis.tiles_magic);
      origin.offset += index * axis.tile * axis.strides[tensor];
      origin.guard += index + 1 == axis.tiles ? axis.guard_bias : 0;
    }
    __syncthreads();
    mover.load(origin, params.guard_mask);
    await_own_copies();
    __syncthreads();
    auto* target =
        reinterpret_cast<uint4*>(workspace + side.images_offset) + size_t{number} * vectors;
    for (int i = threadIdx.x; i < vectors; i += packing_threads) target[i] = image[i];
  }
#endif
}

// Gives a packed operand the strides of its images.
void point_to_images(BoxedParams& params, int tensor) {
  const BoxSide& side = params.sides[tensor];
  std::int64_t stride = side.bytes;
  for (int i = 0; i < side.axis_count; ++i) {
    BoxAxis& axis = params.axes[side.order[i]];
    axis.strides[tensor] = stride;
    stride *= axis.tiles;
  }
}

template <class Real, int Parts>
cudaError_t launch_as(BoxedParams& params, const einfold_kernel_args& args, cudaStream_t stream) {
  int device = 0;
  int multiprocessors = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device);
  const auto allow_all_shared = [](auto kernel) {
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, max_box_shared_bytes);
    return kernel;
  };
  Operands operands{static_cast<const char*>(args.a), static_cast<const char*>(args.b)};
  auto* workspace = static_cast<char*>(args.workspace);
  std::int64_t images = 0;
  int packing_bytes = 0;
  for (const BoxSide& side : params.sides) {
    if (!side.packed) continue;
    images = std::max(images, side.images);
    packing_bytes = std::max(packing_bytes, side.entries * spot_bytes + side.bytes);
  }
  if (images > 0) {
    const int resident =
        std::min(max_box_shared_bytes / packing_bytes, packing_blocks) * multiprocessors;
    const cudaError_t error =
        launch_early<packing_threads>(allow_all_shared(pack_boxes<Real, Parts>),
                                      dim3(std::min<std::int64_t>(images, resident), 2),
                                      packing_bytes, stream, params, operands, workspace);
    if (error != cudaSuccess) return error;
  }
  for (int tensor = 0; tensor < 2; ++tensor) {
    if (!params.sides[tensor].packed) continue;
    point_to_images(params, tensor);
    operands.at[tensor] = workspace + params.sides[tensor].images_offset;
  }
  const dim3 blocks(params.shares.count > 1 ? params.boxes : min(params.boxes, multiprocessors),
                    params.shares.count);
  return launch_early<box_threads>(allow_all_shared(boxed<Real, Parts>), blocks,
                                   params.shared_bytes, stream, params, operands,
                                   static_cast<Vector<Real, Parts>*>(args.c), args.accumulate != 0);
}

}  // namespace

cudaError_t launch(BoxedParams params, DType dtype, DType /*to*/, const einfold_kernel_args& args,
                   cudaStream_t stream) {
  const void* const addresses[] = {args.a, args.b, args.c};
  for (int tensor = 0; tensor < 3; ++tensor) {
    params.sides[tensor].by_elements =
        reinterpret_cast<std::uintptr_t>(addresses[tensor]) % vector_bytes != 0;
  }
  switch (dtype) {
    case DType::float32: return launch_as<float, 1>(params, args, stream);
    case DType::float64: return launch_as<double, 1>(params, args, stream);
    case DType::complex64: return launch_as<float, 2>(params, args, stream);
    case DType::complex128: return launch_as<double, 2>(params, args, stream);
    default: return cudaErrorInvalidValue;
  }
}

}  // namespace einfold::gpu
