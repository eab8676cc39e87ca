// Moves parts of tensors within a rank and between ranks, through buffers of a fixed size.
#pragma once

#include "runtime/box.h"
#include "runtime/message_buffers.h"

namespace einfold {

enum class Arrival : std::uint8_t { replace, add };

// A part on its way to or from another rank.
struct Parcel {
  int peer;
  TensorView part;
};

// A part is a TensorView in host memory, in a file, or on the constructor's `gpu`. Every function
// returns when the work is complete. Arrival::add does not support 16-bit floats.
class Redistributor {
 public:
  // Collective. Allocates two buffers of `buffer_bytes` on the host, and two more on `gpu`.
  Redistributor(Group& group, const Settings& settings, Index buffer_bytes,
                std::optional<DeviceId> gpu, int threads);

  // Neither is collective. move() needs boxes of equal extents, and converts to the type of `to`.
  void move(const TensorView& from, const TensorView& to, Arrival arrival = Arrival::replace);
  void clear(const TensorView& part);

  // Collective. Sends, as `dtype`, the intersection of every rank's `held` parts with every rank's
  // `wanted` parts. The order of additions depends only on the boxes, so sums are reproducible.
  void redistribute(std::span<const TensorView> held, std::span<const TensorView> wanted,
                    int dimensions, DType dtype, Arrival arrival = Arrival::replace);

  // Collective. The parcels between two ranks are matched in order, and need equal extents.
  void exchange(std::span<const Parcel> sends, std::span<const Parcel> receives, DType dtype);

  // Collective. Every rank has the same box, and gets the sum of all.
  void sum(const TensorView& part);

  // Collective. Every rank has the same box, and gets the elements of `root`.
  void broadcast(const TensorView& part, int root);

  // Calls visit(chunk) with each piece of a part, dense in host memory. Not collective.
  void read(const TensorView& part, DType dtype,
            const std::function<void(const TensorView&)>& visit);

  Group& group() const { return group_; }
  const MessageBuffers& buffers() const { return buffers_; }
  const std::string& scratch() const { return scratch_; }
  double bytes_sent() const { return bytes_sent_; }
  void count_sent(Index bytes) { bytes_sent_ += static_cast<double>(bytes); }
  bool is_gpu_aware() const { return buffers_.is_gpu_aware(); }

 private:
  class Stream;
  using PartsFor = std::function<std::vector<TensorView>(int peer)>;

  void exchange(const PartsFor& sends, const PartsFor& receives, DType dtype, Arrival arrival);
  TensorView buffer(int number, const Box& box, DType dtype, bool on_gpu) const;
  TensorView message_form(const TensorView& part, DType dtype, int number, bool to_add) const;
  void access_file(const TensorView& part, const TensorView& packed, int number, bool writes);
  void pack(const TensorView& part, const TensorView& packed, int number);
  void unpack(const TensorView& packed, const TensorView& part, int number, Arrival arrival);
  void run_kernel(einfold_operation operation, const TensorView& from, const TensorView& to);

  Group& group_;
  MessageBuffers buffers_;
  std::optional<DeviceId> gpu_;
  int threads_;
  std::string scratch_;
  double bytes_sent_ = 0;
};

}  // namespace einfold
