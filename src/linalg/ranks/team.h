// A Session on each rank, and the collectives among them.
//
// Every rank runs the same driver. Whatever decides the collectives, such as block widths, follows
// from shapes and from the Resources. So a dry run needs no messages, and ranks may differ in their
// devices and in where they store their matrices.
#pragma once

#include "linalg/ranks/sharded.h"
#include "runtime/redistributor.h"

namespace einfold::linalg::spmd {

// The resources that every rank is known to have.
struct Resources {
  Index room;     // free bytes on each worker, even after any allocate_home()
  int workers;    // on each rank
  bool has_gpus;  // on at least one rank
};

// A matrix split evenly by rows or by columns. `own` is this rank's block.
struct Distributed {
  Sharded whole;
  Matrix own;
};

// In a dry run the collectives leave their arguments as they are.
class Team {
 public:
  // Only a dry run may lack the group and the redistributor.
  Team(Session& session, const Resources& terms, int rank, int size,
       einfold::Group* group = nullptr, Redistributor* redistributor = nullptr)
      : session_(session),
        terms_(terms),
        rank_(rank),
        size_(size),
        group_(group),
        redistributor_(redistributor) {}

  Session& session() const { return session_; }
  const Resources& terms() const { return terms_; }
  int rank() const { return rank_; }
  int size() const { return size_; }

  // The number of workers on all ranks together.
  Index worker_count() const { return Index{size_} * terms_.workers; }

  // Blocks are assigned to the ranks round-robin.
  int owner(Index block) const { return static_cast<int>(block % size_); }
  bool owns(Index block) const { return owner(block) == rank_; }

  Distributed deal_rows(DType dtype, Index rows, Index columns) const;
  Distributed deal_columns(DType dtype, Index rows, Index columns) const;

  // Copies the elements that a patch of `from` and a patch of `to` both cover, on any ranks.
  void move(const Sharded& from, const Sharded& to);

  // As above, for tensors. With `is_local`, `held` covers `wanted`, so no message is sent.
  void move(std::span<const TensorView> held, std::span<const TensorView> wanted, int dimensions,
            DType dtype, bool is_local);

  void broadcast(const Matrix& home, int root);
  void sum(const Matrix& home);
  void sum(std::vector<double>& values);
  Index largest(Index value);
  Index least(Index value) { return -largest(-value); }

  template <class T>
  void broadcast(std::vector<T>& values, int root) {
    static_assert(std::is_trivially_copyable_v<T>);
    broadcast(host_matrix(values.data(), DType::uint8, std::ssize(values) * Index{sizeof(T)}),
              root);
  }

  // The bytes that this rank has sent, or in a dry run an estimate of them.
  double bytes_sent() const {
    return session_.dry() ? planned_bytes_ : redistributor_->bytes_sent();
  }

 private:
  void plan_to_send(Index bytes, double times);

  Session& session_;
  Resources terms_;
  int rank_;
  int size_;
  einfold::Group* group_;
  Redistributor* redistributor_;
  double planned_bytes_ = 0;
};

// The storage that begins at the first element of `matrix`.
Storage storage_at(const Matrix& matrix);

}  // namespace einfold::linalg::spmd
