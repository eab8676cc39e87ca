// Moves parts of tensors within a rank and between ranks, through buffers of a fixed size.
#pragma once

#include "spread/box.h"
#include "spread/wire.h"

namespace einfold {

enum class Arrival : std::uint8_t { replace, add };

// Parts may be in host memory, in files, or on the one GPU that it was made for. Every function
// returns when the work is complete. Only parts of a type that is no 16-bit float can be added to.
class Mover {
 public:
  // Collective. It takes Wire::buffer_count times `buffer_bytes` on the host, and as much on `gpu`.
  Mover(Group& group, const Settings& settings, Index buffer_bytes, std::optional<DeviceId> gpu,
        int threads);

  // These two are local. The boxes have the same extents, and the elements take the target's type.
  void move(const TensorPart& from, const TensorPart& to, Arrival arrival = Arrival::replace);
  void clear(const TensorPart& part);

  // Collective. Wherever a part that any rank holds meets one that any rank wants, the elements go
  // from the first to the second, as `dtype`. Sums are made in an order that the boxes alone
  // decide.
  void redistribute(std::span<const TensorPart> held, std::span<const TensorPart> wanted,
                    int dimensions, DType dtype, Arrival arrival = Arrival::replace);

  // Collective. Every rank has the same box, and gets the sum of all.
  void sum(const TensorPart& part);

  // Collective. Every rank has the same box, and gets the elements of `root`.
  void broadcast(const TensorPart& part, int root);

  // Calls visit(chunk) with each piece of a part, dense in host memory. It is local.
  void read(const TensorPart& part, DType dtype,
            const std::function<void(const TensorPart&)>& visit);

  double bytes_sent() const { return bytes_sent_; }
  bool is_gpu_aware() const { return wire_.is_gpu_aware(); }

 private:
  class Stream;

  TensorPart buffer(int number, const Box& box, DType dtype, bool on_gpu) const;
  TensorPart wire_form(const TensorPart& part, DType dtype, int number, bool to_add) const;
  void access_file(const TensorPart& part, const TensorPart& packed, int number, bool writes);
  void pack(const TensorPart& part, const TensorPart& packed, int number);
  void unpack(const TensorPart& packed, const TensorPart& part, int number, Arrival arrival);
  void run_kernel(einfold_operation operation, const TensorPart& from, const TensorPart& to);

  Group& group_;
  Wire wire_;
  std::optional<DeviceId> gpu_;
  int threads_;
  double bytes_sent_ = 0;
};

}  // namespace einfold
