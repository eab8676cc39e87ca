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
  void move(const Part& from, const Part& to, Arrival arrival = Arrival::replace);
  void clear(const Part& part);

  // Collective. Wherever a part that any rank holds meets one that any rank wants, the elements go
  // from the first to the second, as `dtype`. Sums are made in an order that the boxes alone
  // decide.
  void redistribute(std::span<const Part> held, std::span<const Part> wanted, int dimensions,
                    DType dtype, Arrival arrival = Arrival::replace);

  // Collective. Every rank has the same box, and gets the sum of all.
  void sum(const Part& part);

  // Calls visit(chunk) with each piece of a part, dense in host memory. It is local.
  void read(const Part& part, DType dtype, const std::function<void(const Part&)>& visit);

  double bytes_sent() const { return bytes_sent_; }
  bool is_gpu_aware() const { return wire_.is_gpu_aware(); }

 private:
  class Stream;

  Part buffer(int number, const Box& box, DType dtype, bool on_gpu) const;
  Part wire_form(const Part& part, DType dtype, int number, bool to_add) const;
  void pack(const Part& part, const Part& packed, int number);
  void unpack(const Part& packed, const Part& part, int number, Arrival arrival);
  void run_kernel(einfold_operation operation, const Part& from, const Part& to);

  Group& group_;
  Wire wire_;
  std::optional<DeviceId> gpu_;
  int threads_;
  double bytes_sent_ = 0;
};

}  // namespace einfold
