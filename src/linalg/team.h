// The ranks that run a driver together, the matrices that they share, and their collectives. A
// single process is a team of one, whose collectives do nothing.
//
// Every rank runs the same driver. Whatever decides the collectives, such as block widths, follows
// from shapes and from the Resources. So a dry run needs no messages, and ranks may differ in their
// devices and in where they store their matrices.
#pragma once

#include <list>

#include "linalg/grid.h"
#include "linalg/worker.h"
#include "runtime/shared_part.h"

namespace einfold::linalg {

class Team;

// The resources that every rank is known to have.
struct Resources {
  Index room = 0;         // free bytes on each worker, even after any allocate_home()
  int workers = 1;        // on each rank
  bool has_gpus = false;  // on at least one rank

  // The Redistributor sends from each rank's first GPU, and receives there.
  bool is_gpu_aware = false;
};

// The rows that a dealt block of columns has.
enum class BlockRows : std::uint8_t { all, from_diagonal, diagonal_square };

// Where the elements of a sharded Matrix are. Such a matrix has blocks, a transpose and a conjugate
// like any other. Only the patches differ among the ranks, and they need not cover the matrix.
struct Shards {
  std::vector<Matrix> patches{};  // this rank's, at any homes, each at() its place in the matrix
  bool is_replicated = false;     // every rank has all of the matrix

  // Bounds on the shape of any rank's patch.
  Index patch_rows = size_limit;
  Index patch_columns = size_limit;

  Index dealt_rows = -1;  // the number of rows, if all ranks have even shares of them

  // For dealt blocks. Each is one patch, at() its first local row.
  Grid grid{};
  BlockRows kept = BlockRows::all;

  Team* team = nullptr;
};

// This rank's parts of a view, each at() its place in the view. If not sharded, the view itself.
std::vector<Matrix> patches_of(const Matrix& view);

// This rank's share of rows from Team::deal_rows(), or its local rows of a block that it has from
// Team::deal_blocks(). If not sharded, the view itself.
Matrix own(const Matrix& view);

// A matrix on its way to or from a rank.
struct Shipment {
  int peer;
  Matrix matrix;
};

// In a dry run the collectives leave their arguments as they are.
class Team {
 public:
  // Only a dry run, or a team of one, may lack the group and the redistributor.
  Team(Session& session, const Resources& terms, int rank = 0, int size = 1, Group* group = nullptr,
       Redistributor* redistributor = nullptr)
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
  bool is_alone() const { return size_ == 1; }

  // The number of workers on all ranks together.
  Index worker_count() const { return Index{size_} * terms_.workers; }

  // The grid of one row, on which a rank owns whole columns.
  Grid line() const { return {.columns = size_, .column = rank_}; }
  int owner(Index block) const { return line().owner(block); }
  bool owns(Index block) const { return owner(block) == rank_; }

  // The grid with the least traffic, if what goes down a column of ranks costs `column_cost` times
  // what goes along a row. The caller sets its tile_rows.
  Grid grid(int column_cost) const;

  // New sharded matrices, whose memory lasts until the innermost Scope ends. deal_rows() gives even
  // shares to the first `ways` ranks. deal_blocks() leaves `headroom` spare rows above each block.
  Matrix sharded(DType dtype, Index rows, Index columns, Shards shards);
  Matrix deal_rows(DType dtype, Index rows, Index columns, int ways, bool row_major = false);
  Matrix deal_blocks(DType dtype, Index rows, Index columns, Index width, BlockRows kept,
                     const Grid& grid, Index headroom = 0);

  // As Session::allocate_home(). Several ranks share the longer side.
  Matrix allocate(DType dtype, Index rows, Index columns);

  // The matrix in this type, with even shares of its rows on the first `ways` ranks, or on all. A
  // rank that has its share in memory keeps it there. Other shares are new, and filled if `copies`.
  Matrix by_rows(const Matrix& matrix, DType dtype, bool copies = true, int ways = 0);

  // Copies the elements that a patch of `from` and a patch of `to` both cover, on any ranks. A
  // matrix that is not sharded counts as replicated.
  void move(const Matrix& from, const Matrix& to);

  // As above, for tensors. With `is_local`, `held` covers `wanted`, so no message is sent.
  void move(std::span<const TensorView> held, std::span<const TensorView> wanted, int dimensions,
            DType dtype, bool is_local);

  // This rank's part of a result's file is written through the storage that claim() makes of
  // `storage`. deliver_claims() waits for all work, and completes the parts. See SharedPart.
  Storage claim(const TensorView& part, const Storage& storage);
  void deliver_claims();

  // These four take matrices at any home or on a worker. The shipments between two ranks, or from a
  // rank to itself, are matched in order, and all have one type.
  void exchange(std::span<const Shipment> sends, std::span<const Shipment> receives);
  void broadcast(const Matrix& matrix, int root);
  void sum(const Matrix& matrix);

  // Sends the matrices from the first of `ranks` to the others. Every rank calls it, and disjoint
  // lists of one length broadcast at once. The matrices of a rank outside its list are ignored.
  // With `roots`, each matrix comes from its own one of `ranks`.
  void broadcast(std::span<const Matrix> matrices, std::span<const int> ranks,
                 std::span<const int> roots = {});

  template <class T>
  void broadcast(std::vector<T>& values, int root) {
    static_assert(std::is_trivially_copyable_v<T>);
    broadcast(host_matrix(values.data(), DType::uint8, std::ssize(values) * Index{sizeof(T)}),
              root);
  }
  void sum(std::vector<double>& values);
  Index largest(Index value);
  Index least(Index value) { return -largest(-value); }

  // As Session::with_fallback(), for collective routes.
  void with_fallback(const std::function<bool()>& fast, const std::function<void()>& safe);

  // The bytes that this rank has sent, or in a dry run would have.
  double bytes_sent() const;

 private:
  Matrix with_share(const Matrix& share, Index rows, int ways);
  void plan_to_send(Index bytes, double times);
  Matrix relay_for(const Matrix& matrix, bool is_sent, bool needs_host = false);
  void broadcast_in_pieces(std::span<const Shipment> from_roots, std::span<const int> ranks);

  Session& session_;
  Resources terms_;
  int rank_;
  int size_;
  Group* group_;
  Redistributor* redistributor_;
  double planned_bytes_ = 0;
  std::list<Shards> shards_;
  std::vector<SharedPart> claims_;
};

}  // namespace einfold::linalg
