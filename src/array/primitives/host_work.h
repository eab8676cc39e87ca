// Work on arrays whose addresses depend on the data. The host does it, in buffers that count
// against its budget, and reads and writes the arrays in blocks of rows wherever they rest.
#pragma once

#include <chrono>

#include "array/backlog.h"

namespace einfold::arrays {

// Half of the host's working share, and the least of any rank's. The other half is for tiles.
Index buffer_allowance(const Context& context);

// Counts against the host's budget while it lives.
class HostBuffer {
 public:
  HostBuffer() = default;
  // Without `allocates`, it stands for memory that a library takes by itself.
  HostBuffer(const Context& context, Index bytes, bool allocates = true);

  Index size() const { return reservation_ ? reservation_.get_deleter().bytes : 0; }
  std::byte* data() const { return block_.data(); }
  Index* numbers() const { return reinterpret_cast<Index*>(data()); }

 private:
  struct Release {
    Index bytes;
    void operator()(std::atomic<Index>* reserved) const { *reserved -= bytes; }
  };

  Block block_;
  std::unique_ptr<std::atomic<Index>, Release> reservation_;
};

// With ranks, each does all of the work, so every figure here is the same on all of them.
class HostWork {
 public:
  // Claims all at once, so that two threads cannot wait for each other.
  HostWork(std::initializer_list<Window> windows);

  const Context& context() const { return *context_; }
  int threads() const { return context_->machine.threads; }

  // There is room for four small buffers (pieces), and for a large one.
  Index piece_bytes() const { return std::clamp<Index>(allowance_ / 16, 16, 8 * MiB); }
  Index piece_rows(Index row_bytes) const {
    return std::max<Index>(piece_bytes() / std::max<Index>(row_bytes, sizeof(Index)), 1);
  }
  Index least_room() const { return std::max<Index>(allowance_ / 4 * 3, 256); }
  // With most of what arrays leave free, once temporaries of these sizes have their homes.
  Index room(std::initializer_list<Index> temporaries = {}) const;

  // A result may rest on the GPUs, and a temporary never does.
  View result(const Extents& shape, DType dtype) const;
  View temporary(const Extents& shape, DType dtype) const;

  // Runs one phase. An error on one rank is thrown on all.
  void run(const std::function<void()>& phase);

  // Throws if the caller wants to stop. It is cheap.
  void poll();

 private:
  std::shared_ptr<const Context> context_;
  Claim claim_;
  Index allowance_;
  std::chrono::steady_clock::time_point polled_ = std::chrono::steady_clock::now();
};

// A range along the first axis.
View rows_of(const View& view, Span rows);

// The address of a view's first element, if the host can use it where it is. Else null.
std::byte* host_address(const View& view, const Context& context);

// A claimed or private view as dense rows of `dtype`. Only if it is stored otherwise is it copied,
// through a buffer that serves one range at a time.
class Rows {
 public:
  Rows(HostWork& work, View view, DType dtype);
  Rows(HostWork& work, const View& view) : Rows(work, view, view.dtype) {}

  Index count() const { return view_.shape[0]; }
  Index row_bytes() const { return row_bytes_; }
  bool is_in_place() const { return memory_ != nullptr; }

  std::byte* read(Span rows);
  std::byte* open(Span rows);  // to be filled
  void commit(Span rows);      // what was opened or read last

  void read(Span rows, std::byte* target);
  void write(Span rows, std::byte* source);

 private:
  void copy(Span rows, std::byte* dense, bool writes);

  HostWork& work_;
  View view_;
  DType dtype_;
  Index row_bytes_;
  bool is_dense_;
  std::byte* memory_ = nullptr;
  HostBuffer buffer_;
};

template <class Visit>
void for_each_piece(Span whole, Index length, const Visit& visit) {
  for (Index begin = whole.begin; begin < whole.end; begin += length)
    visit(Span{begin, std::min(begin + length, whole.end)});
}

// Bytes that move as one. They need no alignment.
template <size_t Size>
struct Cell {
  std::array<std::byte, Size> bytes;
};

// Calls `function` with a Cell of that size, or returns false if there is none.
template <class Function>
bool visit_cell(Index bytes, const Function& function) {
  switch (bytes) {
    case 1: function(Cell<1>{}); return true;
    case 2: function(Cell<2>{}); return true;
    case 4: function(Cell<4>{}); return true;
    case 8: function(Cell<8>{}); return true;
    case 16: function(Cell<16>{}); return true;
    default: return false;
  }
}

// A thread's share of a piece. Fewer elements would not repay waking it.
inline constexpr Index task_elements = Index{1} << 15;

}  // namespace einfold::arrays
