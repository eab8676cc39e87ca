#include "gpu/nvidia/graphs.h"

#include <span>
#include <utility>

#include "gpu/entry.h"

namespace einfold::gpu {
namespace {

// In a stream that blocks nothing, so that other threads may go on using the default one.
int capture_begin(void* handle) {
  Queue& queue = queue_of(handle);
  return on_device(queue.ordinal, [&] {
    if (queue.for_capture == nullptr) {
      check(cudaStreamCreateWithFlags(&queue.for_capture, cudaStreamNonBlocking),
            "cudaStreamCreate");
    }
    check(cudaStreamBeginCapture(queue.for_capture, cudaStreamCaptureModeRelaxed),
          "cudaStreamBeginCapture");
    queue.step_ends.clear();
    queue.before_capture = std::exchange(queue.stream, queue.for_capture);
  });
}

std::vector<cudaGraphNode_t> latest_nodes(cudaStream_t stream) {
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

void follow_only(cudaStream_t stream, std::vector<cudaGraphNode_t>& nodes) {
  check(cudaStreamUpdateCaptureDependencies(stream, nodes.data(),
#if CUDART_VERSION >= 13000
                                            nullptr,
#endif
                                            nodes.size(), cudaStreamSetCaptureDependencies),
        "cudaStreamUpdateCaptureDependencies");
}

int capture_step(void* handle, const int* earlier_steps, int count) {
  Queue& queue = queue_of(handle);
  return on_device(queue.ordinal, [&] {
    if (!queue.step_ends.empty()) queue.step_ends.back() = latest_nodes(queue.stream);
    queue.step_ends.emplace_back();
    std::vector<cudaGraphNode_t> nodes;
    for (const int step : std::span(earlier_steps, count)) {
      nodes.insert(nodes.end(), queue.step_ends[step].begin(), queue.step_ends[step].end());
    }
    follow_only(queue.stream, nodes);
  });
}

int capture_end(void* handle, void** result) {
  Queue& queue = queue_of(handle);
  queue.stream = queue.before_capture;
  return on_device(queue.ordinal, [&] {
    cudaGraph_t graph = nullptr;
    check(cudaStreamEndCapture(queue.for_capture, &graph), "cudaStreamEndCapture");
    cudaGraphExec_t ready = nullptr;
    const cudaError_t status = cudaGraphInstantiate(&ready, graph, 0);
    cudaGraphDestroy(graph);
    check(status, "cudaGraphInstantiate");
    *result = ready;
  });
}

int graph_launch(void* queue, void* graph) {
  return in_queue(queue, "cudaGraphLaunch", [&](cudaStream_t stream) {
    return cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph), stream);
  });
}

void graph_destroy(void* graph) { cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(graph)); }

}  // namespace

const einfold_graph_table graph_table{capture_begin, capture_step, capture_end, graph_launch,
                                      graph_destroy};

}  // namespace einfold::gpu
