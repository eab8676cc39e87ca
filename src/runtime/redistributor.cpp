#include "runtime/redistributor.h"

#include <cstring>

#include "base/errors.h"
#include "base/trace.h"
#include "device/cpu/kernels.h"
#include "machine/discover.h"

namespace einfold {
namespace {

constexpr int sending = 0;
constexpr int receiving = 1;

// A file, a sparse array or stripes, which no kernel can reach. The host does, by a StoredTile.
bool has_no_address(const TensorView& part) {
  return part.where().place == Place::file || part.storage.stripes != nullptr;
}
bool is_on_gpu(const TensorView& part) { return part.where().is_gpu() && !has_no_address(part); }
Index bytes_of(const TensorView& part) { return part.box.volume() * size_of(part.dtype); }

bool is_same_memory(const TensorView& first, const TensorView& second) {
  return !has_no_address(first) && first.storage.memory == second.storage.memory &&
         first.dtype == second.dtype && first.strides == second.strides;
}

Axes axes_between(const TensorView& from, const TensorView& to) {
  return simplify(from.axes_of(to.box.extents, to.strides));
}

StoredTile tile_of(const TensorView& part, const TensorView& packed) {
  return {part.storage, 0, part.dtype, packed.dtype, axes_between(part, packed)};
}

// Both ends of a message order these by held box, then by wanted box.
std::vector<TensorView> parts_meeting(std::span<const TensorView> own, std::span<const Box> others,
                                      bool is_sender) {
  std::vector<TensorView> parts;
  const size_t inner = is_sender ? others.size() : own.size();
  for (size_t i = 0; i < own.size() * others.size(); ++i) {
    const TensorView& part = own[is_sender ? i / inner : i % inner];
    const Box common = part.box.intersect(others[is_sender ? i % inner : i / inner]);
    if (!common.empty()) parts.push_back(part.window(common));
  }
  return parts;
}

}  // namespace

// The chunks that one rank sends another.
class Redistributor::Stream {
 public:
  Stream(const std::vector<TensorView>& parts, Index elements) {
    for (const TensorView& part : parts) {
      if (!part.box.empty()) meetings_.emplace_back(part, Chunks(part.box, elements));
    }
  }

  bool finished() const { return meeting_ == meetings_.size(); }

  std::optional<TensorView> next() {
    if (finished()) return std::nullopt;
    const auto& [part, chunks] = meetings_[meeting_];
    TensorView chunk = part.window(chunks[chunk_]);
    if (++chunk_ == chunks.count()) {
      chunk_ = 0;
      ++meeting_;
    }
    return chunk;
  }

 private:
  std::vector<std::pair<TensorView, Chunks>> meetings_;
  size_t meeting_ = 0;
  Index chunk_ = 0;
};

Redistributor::Redistributor(Group& group, const Settings& settings, Index buffer_bytes,
                             std::optional<DeviceId> gpu, int threads)
    : group_(group),
      buffers_(group, settings, buffer_bytes, gpu),
      gpu_(gpu),
      threads_(threads),
      scratch_(scratch_folder(settings)) {}

TensorView Redistributor::buffer(int number, const Box& box, DType dtype, bool on_gpu) const {
  if (on_gpu) return TensorView::dense(box, {buffers_.device_buffer(number), gpu_.value()}, dtype);
  return TensorView::dense(box, {buffers_.host_buffer(number)}, dtype);
}

// The memory that MPI gets for a chunk: the part itself if possible, or else buffer `number`.
TensorView Redistributor::message_form(const TensorView& part, DType dtype, int number,
                                       bool to_add) const {
  if (part.where().is_cpu() && part.dtype == dtype && part.is_dense() && !to_add &&
      buffers_.takes_any_memory()) {
    return part;
  }
  return buffer(number, part.box, dtype, is_on_gpu(part) && buffers_.is_gpu_aware());
}

void Redistributor::run_kernel(einfold_operation operation, const TensorView& from,
                               const TensorView& to) {
  const KernelSpec spec{operation, from.dtype, to.dtype, axes_between(from, to), 0, threads_};
  const einfold_kernel_args args{from.storage.memory, nullptr, to.storage.memory, nullptr,
                                 operation == EINFOLD_SUM ? 1 : 0};
  if (!is_on_gpu(to)) return cpu::make_routine(spec)(args);
  for (const DeviceId where : {from.where(), to.where()}) {
    if (where == gpu_) continue;
    fail_value("a block is on ", where.name(), ", and another on ",
               gpu_.value_or(DeviceId{}).name(), ". Keep each rank's blocks on one GPU.");
  }
  buffers_.queue().launch(Kernel(Device(to.where()), spec), args);
  buffers_.queue().synchronize();
}

// If the file's axis order differs from the chunk's, the chunk is transposed in the other buffer.
// Otherwise the file would be accessed one element at a time.
void Redistributor::access_file(const TensorView& part, const TensorView& packed, int number,
                                bool writes) {
  const TensorView stored = part.transposed(part.storage_order());
  const TensorView seen = packed.transposed(part.storage_order());
  const TensorView dense = seen.is_dense() ? seen : buffer(1 - number, seen.box, seen.dtype, false);
  if (writes) {
    if (!seen.is_dense()) run_kernel(EINFOLD_CONVERT, seen, dense);
    return tile_of(stored, dense).write(0, dense.box.volume(), dense.storage.memory);
  }
  tile_of(stored, dense).read(0, dense.box.volume(), dense.storage.memory);
  if (!seen.is_dense()) run_kernel(EINFOLD_CONVERT, dense, seen);
}

void Redistributor::pack(const TensorView& part, const TensorView& packed, int number) {
  if (is_same_memory(part, packed)) return;
  if (has_no_address(part)) return access_file(part, packed, number, false);
  if (is_on_gpu(part) == is_on_gpu(packed)) return run_kernel(EINFOLD_CONVERT, part, packed);
  run_kernel(EINFOLD_CONVERT, part, buffer(number, part.box, packed.dtype, true));
  buffers_.copy_across(number, bytes_of(packed), false);
}

// Adding to a file overwrites buffer 1 - number with the file's earlier values.
void Redistributor::unpack(const TensorView& packed, const TensorView& part, int number,
                           Arrival arrival) {
  const einfold_operation operation = arrival == Arrival::add ? EINFOLD_SUM : EINFOLD_CONVERT;
  if (is_same_memory(part, packed)) return;
  if (has_no_address(part)) {
    if (arrival == Arrival::add) {
      const TensorView earlier = buffer(1 - number, part.box, packed.dtype, false);
      tile_of(part, earlier).read(0, part.box.volume(), earlier.storage.memory);
      run_kernel(EINFOLD_SUM, earlier, packed);
    }
    return access_file(part, packed, number, true);
  }
  if (is_on_gpu(part) == is_on_gpu(packed)) return run_kernel(operation, packed, part);
  buffers_.copy_across(number, bytes_of(packed), true);
  run_kernel(operation, buffer(number, part.box, packed.dtype, true), part);
}

void Redistributor::move(const TensorView& from, const TensorView& to, Arrival arrival) {
  if (to.box.empty()) return;
  const bool converts_and_adds = arrival == Arrival::add && from.dtype != to.dtype;
  if (from.where() == to.where() && !has_no_address(to) && !converts_and_adds) {
    return unpack(from, to, receiving, arrival);
  }
  TensorView source = from;
  source.box = to.box;
  read(source, to.dtype,
       [&](const TensorView& packed) { unpack(packed, to.window(packed.box), sending, arrival); });
}

void Redistributor::clear(const TensorView& part) {
  if (part.box.empty()) return;
  if (!has_no_address(part)) return run_kernel(EINFOLD_ZERO, part, part);
  std::memset(buffers_.host_buffer(sending), 0, std::min(buffers_.bytes(), bytes_of(part)));
  const Chunks chunks(part.box, buffers_.bytes() / size_of(part.dtype));
  for (Index i = 0; i < chunks.count(); ++i) {
    unpack(buffer(sending, chunks[i], part.dtype, false), part.window(chunks[i]), sending,
           Arrival::replace);
  }
}

void Redistributor::read(const TensorView& part, DType dtype,
                         const std::function<void(const TensorView&)>& visit) {
  const Chunks chunks(part.box, buffers_.bytes() / size_of(dtype));
  for (Index i = 0; i < chunks.count(); ++i) {
    const TensorView packed = buffer(sending, chunks[i], dtype, false);
    pack(part.window(packed.box), packed, sending);
    visit(packed);
  }
}

void Redistributor::sum(const TensorView& part) {
  if (group_.size() == 1) return;
  const TraceSpan span("message", "sum over ranks", bytes_of(part));
  read(part, part.dtype, [&](const TensorView& chunk) {
    group_.sum(chunk.storage.memory, chunk.box.volume(), chunk.dtype);
    unpack(chunk, part.window(chunk.box), sending, Arrival::replace);
  });
  bytes_sent_ += 2.0 * static_cast<double>(bytes_of(part)) * (group_.size() - 1) / group_.size();
}

void Redistributor::broadcast(const TensorView& part, int root) {
  if (group_.size() == 1) return;
  const TraceSpan span("message", "broadcast", bytes_of(part));
  const Chunks chunks(part.box, buffers_.bytes() / size_of(part.dtype));
  for (Index i = 0; i < chunks.count(); ++i) {
    const TensorView chunk = part.window(chunks[i]);
    const TensorView packed = message_form(chunk, part.dtype, sending, false);
    if (group_.rank() == root) pack(chunk, packed, sending);
    group_.broadcast(packed.storage.memory, bytes_of(packed), root).wait();
    if (group_.rank() != root) unpack(packed, chunk, sending, Arrival::replace);
  }
  if (group_.rank() == root)
    bytes_sent_ += static_cast<double>(bytes_of(part)) * (group_.size() - 1);
}

void Redistributor::redistribute(std::span<const TensorView> held,
                                 std::span<const TensorView> wanted, int dimensions, DType dtype,
                                 Arrival arrival) {
  const auto boxes_of_ranks = [&](std::span<const TensorView> parts) {
    std::vector<Box> boxes;
    for (const TensorView& part : parts) boxes.push_back(part.box);
    return gather_boxes(group_, boxes, dimensions);
  };
  for (const TensorView& from : held) {
    for (const TensorView& to : wanted) {
      const Box common = from.box.intersect(to.box);
      move(from.window(common), to.window(common), arrival);
    }
  }
  const std::vector<std::vector<Box>> all_held = boxes_of_ranks(held);
  const std::vector<std::vector<Box>> all_wanted = boxes_of_ranks(wanted);
  exchange([&](int taker) { return parts_meeting(held, all_wanted[taker], true); },
           [&](int giver) { return parts_meeting(wanted, all_held[giver], false); }, dtype,
           arrival);
  group_.roll_call();
}

void Redistributor::exchange(std::span<const Parcel> sends, std::span<const Parcel> receives,
                             DType dtype) {
  const auto parts_for = [](std::span<const Parcel> parcels) {
    return [parcels](int rank) {
      std::vector<TensorView> parts;
      for (const auto& [peer, part] : parcels) {
        if (peer == rank) parts.push_back(part);
      }
      return parts;
    };
  };
  exchange(parts_for(sends), parts_for(receives), dtype, Arrival::replace);
}

void Redistributor::exchange(const PartsFor& sends, const PartsFor& receives, DType dtype,
                             Arrival arrival) {
  // There is no roll call for each message. So a rank that fails still sends and receives them all.
  std::exception_ptr failure;
  const auto attempt = [&](const auto& step) {
    try {
      if (!failure) step();
    } catch (...) {
      failure = std::current_exception();
    }
  };
  const Index elements = buffers_.bytes() / size_of(dtype);
  group_.roll_call();
  for (int distance = 1; distance < group_.size(); ++distance) {
    const int taker = (group_.rank() + distance) % group_.size();
    const int giver = (group_.rank() + group_.size() - distance) % group_.size();
    Stream outgoing(sends(taker), elements);
    Stream incoming(receives(giver), elements);
    while (!outgoing.finished() || !incoming.finished()) {
      Message send{taker, nullptr, 0};
      Message receive{giver, nullptr, 0};
      if (const std::optional<TensorView> chunk = outgoing.next()) {
        const TensorView packed = message_form(*chunk, dtype, sending, false);
        attempt([&] { pack(*chunk, packed, sending); });
        send = {taker, packed.storage.memory, bytes_of(packed)};
      }
      const std::optional<TensorView> target = incoming.next();
      std::optional<TensorView> landing;
      if (target) {
        landing = message_form(*target, dtype, receiving, arrival == Arrival::add);
        receive = {giver, landing->storage.memory, bytes_of(*landing)};
      }
      {
        const TraceSpan span("message", "exchange", send.bytes + receive.bytes);
        group_.post({&send, 1}, {&receive, 1}).wait();
      }
      bytes_sent_ += static_cast<double>(send.bytes);
      if (target && landing) attempt([&] { unpack(*landing, *target, receiving, arrival); });
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace einfold
