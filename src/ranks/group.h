// The ranks that make a call together, and collectives among them that no failure can hang.
//
// All collective work runs inside together(). Every collective begins with a roll call, which a
// rank that has thrown answers with its error. The other ranks then throw that error too.
#pragma once

#include <functional>
#include <mutex>
#include <span>

#include "base/dtype.h"
#include "ranks/pending.h"

namespace einfold {

// Any number of bytes, to or from one rank. Messages between two ranks are matched in order.
struct Message {
  int peer;
  void* data;
  Index bytes;
};

class Group {
 public:
  // One rank alone, which needs no MPI.
  Group();

  // Takes over the communicator. It is collective.
  Group(const MpiLibrary& mpi, einfold_mpi_handle comm, int rank, int size);

  int rank() const { return rank_; }
  int size() const { return size_; }
  const MpiLibrary* mpi() const { return mpi_; }  // null for one rank alone

  // Nodes are numbered from 0, in the order of their first ranks.
  int node_of(int rank) const { return nodes_[rank]; }
  int node_count() const { return count_of(hosts_); }
  const std::string& host_of(int rank) const { return hosts_[node_of(rank)]; }

  // If `work` throws on any rank, all ranks throw one Error, which names that rank unless all
  // failed alike. Calls may nest, and only the outermost shares the error. Catching a collective's
  // error is harmless: the next collective throws it again.
  void together(const std::function<void()>& work);

  // Whether another rank has failed and is waiting. Long work between collectives polls this on the
  // calling thread, and then throws any exception: together() replaces it with the real error.
  bool is_alarmed();

  // `should_stop` with is_alarmed() added.
  std::function<bool()> or_alarmed(const std::function<bool()>& should_stop);

  // The collectives. Their data is in host memory.
  void roll_call();
  void sum(void* data, Index count, DType dtype);  // not of 16-bit floats
  Index largest(Index value);
  Index least(Index value) { return -largest(-value); }
  [[nodiscard]] Pending broadcast(void* data, Index bytes, int root);
  [[nodiscard]] Pending exchange(std::span<const Message> sends, std::span<const Message> receives);
  std::string broadcast_text(std::string text, int root);
  std::vector<std::string> gather_text(const std::string& text);

  template <class T>
  std::vector<T> gather(const T& value) {
    static_assert(std::is_trivially_copyable_v<T>);
    std::vector<T> all(size_, value);
    roll_call();
    gather_bytes(all.data(), sizeof(T));
    return all;
  }

  // Throws unless `text` is the same on every rank. The error names a rank in the minority.
  void require_same(std::string_view what, const std::string& text);

  // exchange() without its roll call, for many in a row. After one roll_call(), every rank must
  // post all that the others expect of it, even if it fails meanwhile.
  [[nodiscard]] Pending post(std::span<const Message> sends, std::span<const Message> receives);

  // Answers the next roll call with "left", so that the remaining ranks do not hang. has_left()
  // tells whether all ranks have answered, and then frees the communicator.
  void leave();
  bool has_left(bool waits);

 private:
  // size - rank of the lowest rank that failed or left, or 0, so that a maximum finds that rank.
  struct Answer {
    Index failed = 0;
    Index left = 0;
  };
  struct Fault;

  Pending answer();
  void join_failure(const std::exception_ptr& thrown);
  void settle(const Fault& own);
  void gather_bytes(void* all, Index bytes_each);
  Pending start_broadcast(void* data, Index bytes, int root);
  std::string share_text(std::string text, int root);

  const MpiLibrary* mpi_ = nullptr;
  einfold_mpi_handle comm_ = 0;
  int rank_ = 0;
  int size_ = 1;
  std::vector<int> nodes_;
  std::vector<std::string> hosts_;

  std::recursive_mutex mutex_;
  int depth_ = 0;
  Answer answer_;
  bool heard_alarm_ = false;
  std::exception_ptr failure_;  // the current call's error, the same on all ranks
  std::string closed_;          // why the group is unusable, or empty
  Pending farewell_;
  bool is_leaving_ = false;
};

}  // namespace einfold
