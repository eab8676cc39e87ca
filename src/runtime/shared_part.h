// A rank's part of a file that several ranks write, such that each page has one writer.
//
// An NFS client writes back whole pages, so two nodes that write parts of one page undo each other.
// A rank therefore writes only the pages that lie wholly in its part. It holds its bytes of the
// other pages back, and deliver() sends them to each page's owner.
#pragma once

#include <memory>

#include "runtime/redistributor.h"

namespace einfold {

class SharedPart {
 public:
  // Not collective. `part` may be empty, and must overlap no other rank's. Unless `is_read`, all
  // its elements must be written before deliver(), and none read before it is written.
  SharedPart(Redistributor& redistributor, const TensorView& part, bool is_read = false);
  SharedPart(SharedPart&& other) noexcept;
  SharedPart& operator=(SharedPart&& other) noexcept;
  ~SharedPart();

  // Stands in for a view of the file until deliver(). Only the part's elements may be written.
  Storage diverted(Storage storage) const;

  // Collective, once all writes have ended. Other ranks may read the part after hand_over().
  void deliver();

  // The bytes of scratch that are held back for a part. The two ends of one run stay in memory.
  static Index scratch_bytes(const TensorView& part);

 private:
  class Held;

  Redistributor* redistributor_;
  std::unique_ptr<Held> held_;
};

}  // namespace einfold
