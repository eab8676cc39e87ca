#include "contract/gradient/tape.h"

#include <algorithm>

namespace einfold::gradient {
namespace {

// A tape that recomputes more than this for each node is too slow to be of use.
constexpr int most_recomputations = 8;

// One drop frees at least this share of the room, so that tiny values do not go one at a time.
constexpr Index least_dropped_share = 256;

class TapeRecorder {
 public:
  TapeRecorder(const Graph& graph, std::span<const NodeCost> costs, int loops, Index room)
      : graph_(graph), costs_(costs), loops_(loops), room_(room), states_(graph.size()) {
    for (int i = 0; i < count_of(graph); ++i) {
      for (const int read : graph[i].reads) {
        if (read == none) continue;
        State& state = states_[read];
        state.readers.push_back(i);
        state.is_hoisted = !graph[read].is_backward && graph[read].depth < graph[i].depth;
        if (!graph[i].is_backward) state.parent = i;
      }
    }
    tape_.ranges.resize(loops + 1);
  }

  std::optional<Tape> run() {
    const auto run_steps = [&](bool is_backward, int depth) {
      for (; now_ < count_of(graph_); ++now_) {
        const Node& node = graph_[now_];
        if (node.is_backward != is_backward || node.depth != depth) break;
        if (node.operation && !make(now_)) return false;
      }
      return true;
    };
    for (int depth = 0; depth <= loops_; ++depth) {
      tape_.ranges[depth].begin = count_of(tape_.entries);
      if (!run_steps(false, depth) || !begin_sums(depth)) return std::nullopt;
    }
    for (int depth = loops_; depth >= 0; --depth) {
      if (!run_steps(true, depth)) return std::nullopt;
      tape_.ranges[depth].end = count_of(tape_.entries);
      end_hoisted(depth - 1);
    }
    return std::move(tape_);
  }

 private:
  struct State {
    std::vector<int> readers{};  // ascending
    int parent = none;           // the forward step that reads it
    bool is_hoisted = false;     // inner loops read it again and again
    int buffer = none;
    int locks = 0;
  };

  bool is_missing(int node) const {
    return node != none && graph_[node].is_intermediate() && states_[node].buffer == none;
  }

  int next_use(int node, int from) const {
    const std::vector<int>& readers = states_[node].readers;
    const auto next = std::ranges::lower_bound(readers, from);
    return next == readers.end() ? none : *next;
  }

  bool allocate(int node) {
    const Index bytes = costs_[node].bytes;
    if (held_ + bytes > room_ && !drop(held_ + bytes - room_)) return false;
    held_ += bytes;
    tape_.peak_bytes = std::max(tape_.peak_bytes, held_);
    states_[node].buffer = count_of(tape_.buffers);
    tape_.buffers.push_back({bytes, count_of(tape_.entries), count_of(tape_.entries)});
    return true;
  }

  void release(int node) {
    held_ -= costs_[node].bytes;
    states_[node].buffer = none;
  }

  // What dropping each value would cost: its own step, and those of the missing values that it
  // joins, below it and above it. So the values that stay are spread evenly along a chain.
  std::vector<double> drop_costs() const {
    std::vector<double> below(now_);
    std::vector<double> above(now_);
    for (int i = 0; i < now_; ++i) {
      below[i] = costs_[i].seconds;
      for (const int read : graph_[i].reads) below[i] += is_missing(read) ? below[read] : 0;
    }
    for (int i = now_ - 1; i >= 0; --i) {
      const int parent = states_[i].parent;
      if (parent < now_ && is_missing(parent) && next_use(parent, now_) != none)
        above[i] = costs_[parent].seconds + above[parent];
      below[i] += above[i];
    }
    return below;
  }

  // First go the values that are cheap to make, large, and not needed for a long time.
  bool drop(Index wanted) {
    const std::vector<double> costs = drop_costs();
    std::vector<std::pair<double, int>> candidates;
    for (int i = 0; i < now_ && !graph_[i].is_backward; ++i) {
      const State& state = states_[i];
      if (state.buffer == none || state.locks > 0 || state.is_hoisted) continue;
      const double wait = 1.0 + std::max(next_use(i, now_) - now_, 0);
      candidates.emplace_back(costs[i] / (static_cast<double>(costs_[i].bytes) * wait), i);
    }
    std::ranges::sort(candidates);
    Index freed = 0;
    for (const auto& [score, node] : candidates) {
      freed += costs_[node].bytes;
      release(node);
      if (freed >= room_ / least_dropped_share) break;
    }
    return freed >= wanted || (freed > 0 && drop(wanted - freed));
  }

  bool emit(int node) {
    const Node& step = graph_[node];
    if (is_missing(node) && !allocate(node)) return false;
    Tape::Entry entry{node};
    const std::array tensors{step.reads[0], step.reads[1], node};
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i] == none || states_[tensors[i]].buffer == none) continue;
      entry.buffers[i] = states_[tensors[i]].buffer;
      tape_.buffers[entry.buffers[i]].last = count_of(tape_.entries);
    }
    tape_.entries.push_back(entry);
    tape_.seconds += costs_[node].seconds;
    tape_.recomputed += node == now_ ? 0 : 1;
    for (const int read : step.reads) {
      if (read == none) continue;
      State& state = states_[read];
      if (--state.locks == 0 && state.buffer != none && !state.is_hoisted &&
          next_use(read, node == now_ ? now_ + 1 : now_) == none) {
        release(read);
      }
    }
    return tape_.recomputed <= most_recomputations * count_of(graph_);
  }

  // The step, after those that make what it lacks. A chain may be too long for recursion.
  bool make(int node) {
    std::vector<int> pending;
    const auto push = [&](int step) {
      pending.push_back(step);
      for (const int read : graph_[step].reads) {
        if (read != none) ++states_[read].locks;
      }
    };
    for (push(node); !pending.empty();) {
      const auto [left, right] = graph_[pending.back()].reads;
      if (is_missing(left) || is_missing(right)) {
        // The later node of two waits for less, since the graph has the larger subtree first.
        push(is_missing(left) && (!is_missing(right) || left < right) ? left : right);
        continue;
      }
      if (!emit(pending.back())) return false;
      pending.pop_back();
    }
    return true;
  }

  bool begin_sums(int depth) {
    for (int i = now_; i < count_of(graph_); ++i) {
      if (graph_[i].sum_depth != depth || graph_[i].depth == depth) continue;
      if (!allocate(i)) return false;
      tape_.entries.push_back({i, true, {none, none, states_[i].buffer}});
    }
    return true;
  }

  void end_hoisted(int depth) {
    for (int i = 0; i < now_; ++i) {
      const State& state = states_[i];
      if (!state.is_hoisted || state.buffer == none || graph_[i].depth != depth) continue;
      tape_.buffers[state.buffer].last = count_of(tape_.entries) - 1;
      release(i);
    }
  }

  const Graph& graph_;
  std::span<const NodeCost> costs_;
  int loops_;
  Index room_;
  std::vector<State> states_;
  int now_ = 0;  // the node whose turn it is
  Index held_ = 0;
  Tape tape_;
};

}  // namespace

std::optional<Tape> record_tape(const Graph& graph, std::span<const NodeCost> costs, int loops,
                                Index room) {
  return TapeRecorder(graph, costs, loops, room).run();
}

}  // namespace einfold::gradient
