#include "gpu/nvidia/graphs.h"

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <utility>

#include "gpu/dot.h"
#include "gpu/entry.h"

namespace einfold::gpu {
namespace {

using Nodes = std::vector<cudaGraphNode_t>;

Nodes latest_nodes(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* nodes = nullptr;
  size_t count = 0;
#if CUDART_VERSION >= 13000
  const cudaGraphEdgeData* edges = nullptr;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count),
        "cudaStreamGetCaptureInfo");
#else
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &count),
        "cudaStreamGetCaptureInfo");
#endif
  return {nodes, nodes + count};
}

void follow_only(cudaStream_t stream, Nodes& nodes) {
  check(cudaStreamUpdateCaptureDependencies(stream, nodes.data(),
#if CUDART_VERSION >= 13000
                                            nullptr,
#endif
                                            nodes.size(), cudaStreamSetCaptureDependencies),
        "cudaStreamUpdateCaptureDependencies");
}

// Issues the launches of a graph to a queue whose stream is capturing.
class Recorder {
 public:
  Recorder(Queue& queue, std::span<const einfold_graph_step> steps)
      : queue_(queue), steps_(steps), ends_(steps.size()) {}

  // Small sums stand at the leaves of a tree, and so at both ends of a gradient's sweep.
  void record() {
    const std::vector<int> first = levels_from_start();
    const std::vector<int> last = levels_from_end(first);
    record_levels(first);
    for (int step = 0; step < count_of(steps_); ++step) {
      if (first[step] == 0 && last[step] == 0) record_alone(step);
    }
    record_levels(last);
  }

 private:
  const Launcher& launcher_of(int step) const {
    return *static_cast<const Launcher*>(steps_[step].kernel);
  }
  const SmallSum* small_sum(int step) const { return launcher_of(step).target<SmallSum>(); }
  std::span<const int> earlier_than(int step) const {
    return {steps_[step].earlier, static_cast<size_t>(steps_[step].earlier_count)};
  }

  // From 1 up for the small sums that follow nothing but small sums, and 0 for any other step.
  std::vector<int> levels_from_start() const {
    std::vector<int> levels(steps_.size());
    for (int step = 0; step < count_of(steps_); ++step) {
      const auto is_other = [&](int earlier) { return levels[earlier] == 0; };
      if (small_sum(step) == nullptr || std::ranges::any_of(earlier_than(step), is_other)) continue;
      levels[step] = 1;
      for (const int earlier : earlier_than(step))
        levels[step] = std::max(levels[step], levels[earlier] + 1);
    }
    return levels;
  }

  // -1 for the steps that nothing follows, and down from there for the small sums that lead only to
  // such steps and to each other. 0 for any other step, and for those that are `taken`.
  std::vector<int> levels_from_end(const std::vector<int>& taken) const {
    std::vector<int> levels(steps_.size(), -1);
    for (int step = count_of(steps_) - 1; step >= 0; --step) {
      if (taken[step] != 0 || (levels[step] < -1 && small_sum(step) == nullptr)) levels[step] = 0;
      for (const int earlier : earlier_than(step)) {
        const bool is_other = levels[step] == 0 || levels[earlier] == 0;
        levels[earlier] = is_other ? 0 : std::min(levels[earlier], levels[step] - 1);
      }
    }
    // A value's graph has two ends at most, and so nothing to merge there.
    if (std::ranges::count(levels, -1) <= 2) std::ranges::fill(levels, 0);
    return levels;
  }

  // The steps of one level are independent.
  void record_levels(const std::vector<int>& levels) {
    std::map<std::pair<int, std::optional<DType>>, std::vector<int>> groups;
    for (int step = 0; step < count_of(steps_); ++step) {
      const SmallSum* sum = small_sum(step);
      if (levels[step] == 0) continue;
      groups[{levels[step], sum != nullptr ? std::optional(sum->dtype) : std::nullopt}].push_back(
          step);
    }
    for (const auto& [key, members] : groups) {
      if (const std::optional<DType> dtype = key.second) {
        record_together(members, *dtype);
      } else {
        for (const int step : members) record_alone(step);
      }
    }
  }

  void record_alone(int step) {
    follow({&step, 1});
    launcher_of(step)(queue_, steps_[step].args);
    ends_[step] = latest_nodes(queue_.stream);
  }

  // The next launch waits for all that these steps wait for.
  void follow(std::span<const int> members) {
    Nodes nodes;
    for (const int step : members) {
      for (const int earlier : earlier_than(step))
        nodes.insert(nodes.end(), ends_[earlier].begin(), ends_[earlier].end());
    }
    std::ranges::sort(nodes);
    nodes.erase(std::ranges::unique(nodes).begin(), nodes.end());
    follow_only(queue_.stream, nodes);
  }

  void record_together(std::span<const int> members, DType dtype) {
    std::vector<DotCall> calls;
    for (const int step : members) calls.push_back({&small_sum(step)->params, steps_[step].args});
    for (size_t done = 0; done < members.size();) {
      follow(members.subspan(done));
      size_t count = 1;
      if (done + 1 == members.size()) {
        launcher_of(members[done])(queue_, calls[done].args);
      } else {
        check(launch_together(std::span(calls).subspan(done), dtype, queue_.stream, count),
              "launching a kernel");
      }
      for (const int step : members.subspan(done, count)) ends_[step] = latest_nodes(queue_.stream);
      done += count;
    }
  }

  Queue& queue_;
  std::span<const einfold_graph_step> steps_;
  std::vector<Nodes> ends_;  // the last nodes of each recorded step
};

using Graph = std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)>;

// In a stream that blocks nothing, so that other threads may go on using the default one.
Graph capture(Queue& queue, std::span<const einfold_graph_step> steps) {
  if (queue.for_capture == nullptr)
    check(cudaStreamCreateWithFlags(&queue.for_capture, cudaStreamNonBlocking), "cudaStreamCreate");
  check(cudaStreamBeginCapture(queue.for_capture, cudaStreamCaptureModeRelaxed),
        "cudaStreamBeginCapture");
  cudaStream_t usual = std::exchange(queue.stream, queue.for_capture);
  std::exception_ptr failure;
  try {
    Recorder(queue, steps).record();
  } catch (...) {
    failure = std::current_exception();
  }
  queue.stream = usual;
  cudaGraph_t handle = nullptr;
  const cudaError_t status = cudaStreamEndCapture(queue.for_capture, &handle);
  Graph graph(handle, cudaGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  check(status, "cudaStreamEndCapture");
  return graph;
}

int graph_create(void* handle, const einfold_graph_step* steps, int count, void** result) {
  Queue& queue = queue_of(handle);
  return on_device(queue.ordinal, [&] {
    cudaGraphExec_t ready = nullptr;
    check(cudaGraphInstantiate(&ready, capture(queue, std::span(steps, count)).get(), 0),
          "cudaGraphInstantiate");
    *result = ready;
  });
}

int graph_launch(void* queue, void* graph) {
  return in_queue(queue, "cudaGraphLaunch", [&](cudaStream_t stream) {
    return cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph), stream);
  });
}

void graph_destroy(void* graph) {
  on_any_device([&] { cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(graph)); });
}

}  // namespace

const einfold_graph_table graph_table{graph_create, graph_launch, graph_destroy};

}  // namespace einfold::gpu
