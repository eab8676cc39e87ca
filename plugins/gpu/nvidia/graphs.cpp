#include "gpu/nvidia/graphs.h"

#include <algorithm>
#include <map>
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

  void record() {
    for (const auto& [key, members] : small_sums_by_level()) record_together(members, key.second);
    for (int step = 0; step < count_of(steps_); ++step) {
      if (!ends_[step].empty()) continue;
      follow({&step, 1});
      launcher_of(step)(queue_, steps_[step].args);
      ends_[step] = latest_nodes(queue_.stream);
    }
  }

 private:
  const Launcher& launcher_of(int step) const {
    return *static_cast<const Launcher*>(steps_[step].kernel);
  }
  std::span<const int> earlier_than(int step) const {
    return {steps_[step].earlier, static_cast<size_t>(steps_[step].earlier_count)};
  }

  // The small sums that follow nothing but small sums. Those of one level are independent.
  std::map<std::pair<int, DType>, std::vector<int>> small_sums_by_level() const {
    std::map<std::pair<int, DType>, std::vector<int>> groups;
    std::vector<int> levels(steps_.size());  // from 1, and 0 for any other step
    for (int step = 0; step < count_of(steps_); ++step) {
      const auto* sum = launcher_of(step).target<SmallSum>();
      const auto is_other = [&](int earlier) { return levels[earlier] == 0; };
      if (sum == nullptr || std::ranges::any_of(earlier_than(step), is_other)) continue;
      levels[step] = 1;
      for (const int earlier : earlier_than(step))
        levels[step] = std::max(levels[step], levels[earlier] + 1);
      groups[{levels[step], sum->dtype}].push_back(step);
    }
    return groups;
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
    for (const int step : members)
      calls.push_back({&launcher_of(step).target<SmallSum>()->params, steps_[step].args});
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
