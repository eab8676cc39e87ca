// The collectives. roll_call.cpp has what happens when a rank fails.
#include "ranks/group.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <fstream>
#include <map>

#include "base/errors.h"

namespace einfold {
namespace {

constexpr int data_tag = 0;

// MPI counts in int.
constexpr Index message_piece_bytes = GiB;

// Sums go in pieces, since MPI allocates a buffer of the reduction's size outside any budget.
constexpr Index sum_piece_bytes = MiB;

// Nodes are told apart by boot ID: containers on one node share memory, but may differ in name.
struct NodeName {
  std::array<char, 64> host{};
  std::array<char, 40> boot{};
};

const NodeName& own_node() {
  static const NodeName own = [] {
    NodeName name;
    gethostname(name.host.data(), name.host.size() - 1);
    std::ifstream("/proc/sys/kernel/random/boot_id").getline(name.boot.data(), name.boot.size());
    return name;
  }();
  return own;
}

einfold_mpi_reduction sum_for(DType dtype) {
  if (dtype == DType::boolean) return EINFOLD_MPI_OR_8;
  if (dtype == DType::float32 || dtype == DType::complex64) return EINFOLD_MPI_SUM_FLOAT;
  if (is_blas_type(dtype)) return EINFOLD_MPI_SUM_DOUBLE;
  if (kind_of(dtype) == Kind::real) fail_internal("ranks cannot sum ", name_of(dtype));
  return static_cast<einfold_mpi_reduction>(
      std::countr_zero(static_cast<std::uint64_t>(size_of(dtype))));
}

template <class Visit>
void in_pieces(void* data, Index bytes, Index piece_bytes, const Visit& visit) {
  for (Index done = 0; done < bytes; done += piece_bytes) {
    visit(static_cast<std::byte*>(data) + done,
          static_cast<int>(std::min(piece_bytes, bytes - done)));
  }
}

}  // namespace

Group::Group() : nodes_{0}, hosts_{own_node().host.data()} {}

Group::Group(const MpiLibrary& mpi, einfold_mpi_handle comm, int rank, int size)
    : mpi_(&mpi), comm_(comm), rank_(rank), size_(size) {
  std::vector<NodeName> names(size, own_node());
  gather_bytes(names.data(), sizeof(NodeName));
  std::map<std::string, int> numbers;
  for (const NodeName& name : names) {
    const char* key = name.boot[0] == '\0' ? name.host.data() : name.boot.data();
    const auto [found, is_new] = numbers.emplace(key, node_count());
    if (is_new) hosts_.emplace_back(name.host.data());
    nodes_.push_back(found->second);
  }
}

void Group::gather_bytes(void* all, Index bytes_each) {
  if (size_ == 1) return;
  Pending pending(mpi_);
  pending.add([&](auto* request) {
    return mpi_->table->gather(comm_, all, static_cast<int>(bytes_each), request);
  });
  pending.wait();
}

Pending Group::start_broadcast(void* data, Index bytes, int root) {
  Pending pending(mpi_);
  in_pieces(data, size_ == 1 ? 0 : bytes, message_piece_bytes, [&](void* piece, int count) {
    pending.add(
        [&](auto* request) { return mpi_->table->broadcast(comm_, piece, count, root, request); });
  });
  return pending;
}

std::string Group::share_text(std::string text, int root) {
  size_t length = text.size();
  start_broadcast(&length, sizeof length, root).wait();
  text.resize(length);
  start_broadcast(text.data(), std::ssize(text), root).wait();
  return text;
}

void Group::sum(void* data, Index count, DType dtype) {
  const einfold_mpi_reduction reduction = sum_for(dtype);
  const auto unit = static_cast<int>(size_of(dtype) / (kind_of(dtype) == Kind::complex ? 2 : 1));
  roll_call();
  in_pieces(data, size_ == 1 ? 0 : count * size_of(dtype), sum_piece_bytes,
            [&](void* piece, int bytes) {
              Pending pending(mpi_);
              pending.add([&](auto* request) {
                return mpi_->table->reduce(comm_, piece, bytes / unit, reduction, request);
              });
              pending.wait();
            });
}

Index Group::largest(Index value) {
  roll_call();
  if (size_ == 1) return value;
  Pending pending(mpi_);
  pending.add([&](auto* request) {
    return mpi_->table->reduce(comm_, &value, 1, EINFOLD_MPI_MAX_INT64, request);
  });
  pending.wait();
  return value;
}

Pending Group::broadcast(void* data, Index bytes, int root) {
  roll_call();
  return start_broadcast(data, bytes, root);
}

Pending Group::exchange(std::span<const Message> sends, std::span<const Message> receives) {
  roll_call();
  return post(sends, receives);
}

Pending Group::post(std::span<const Message> sends, std::span<const Message> receives) {
  Pending pending(mpi_);
  for (const Message& message : receives) {
    if (message.peer == rank_) continue;
    in_pieces(message.data, message.bytes, message_piece_bytes, [&](void* piece, int bytes) {
      pending.add([&](auto* request) {
        return mpi_->table->receive(comm_, piece, bytes, message.peer, data_tag, request);
      });
    });
  }
  auto own = receives.begin();
  for (const Message& message : sends) {
    if (message.peer == rank_) {
      own = std::ranges::find(own, receives.end(), rank_, &Message::peer);
      if (message.bytes > 0) std::memmove(own->data, message.data, message.bytes);
      ++own;
      continue;
    }
    in_pieces(message.data, message.bytes, message_piece_bytes, [&](void* piece, int bytes) {
      pending.add([&](auto* request) {
        return mpi_->table->send(comm_, piece, bytes, message.peer, data_tag, request);
      });
    });
  }
  return pending;
}

std::string Group::broadcast_text(std::string text, int root) {
  roll_call();
  return share_text(std::move(text), root);
}

std::vector<std::string> Group::gather_text(const std::string& text) {
  const std::vector<size_t> lengths = gather(text.size());
  const size_t longest = std::ranges::max(lengths);
  std::string all(longest * size_, '\0');
  text.copy(&all[longest * rank_], text.size());
  roll_call();
  gather_bytes(all.data(), static_cast<Index>(longest));
  std::vector<std::string> texts;
  texts.reserve(size_);
  for (int rank = 0; rank < size_; ++rank)
    texts.push_back(all.substr(longest * rank, lengths[rank]));
  return texts;
}

void Group::require_same(std::string_view what, const std::string& text) {
  const std::vector<size_t> hashes = gather(std::hash<std::string>{}(text));
  std::map<size_t, int> votes;
  for (const size_t hash : hashes) ++votes[hash];
  if (votes.size() == 1) return;
  const auto votes_of = [&](size_t hash) { return votes[hash]; };
  const auto usual = std::ranges::max_element(hashes, {}, votes_of);
  const auto odd = std::ranges::find_if(hashes, [&](size_t hash) { return hash != *usual; });
  const auto odd_rank = static_cast<int>(odd - hashes.begin());
  const auto usual_rank = static_cast<int>(usual - hashes.begin());
  const std::vector<std::string> odd_lines = split(share_text(text, odd_rank), '\n');
  const std::vector<std::string> usual_lines = split(share_text(text, usual_rank), '\n');
  const auto [odd_line, usual_line] = std::ranges::mismatch(odd_lines, usual_lines);
  fail_value("the ranks differ in ", what, ": rank ", odd_rank, " has ",
             odd_line == odd_lines.end() ? "no more" : *odd_line, ", but rank ", usual_rank,
             " has ", usual_line == usual_lines.end() ? "no more" : *usual_line,
             ".\n  Every rank must make the same call.");
}

}  // namespace einfold
