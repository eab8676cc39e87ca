#include "nvidia.h"

#include <cuda_runtime_api.h>

#include <algorithm>

stand_in::State& stand_in::state() {
  static State only;
  return only;
}

using stand_in::state;
using Size = std::int64_t;

// NOLINTBEGIN(readability-*, misc-use-internal-linkage): the names are NVIDIA's.
extern "C" {

int cuCtxGetCurrent(std::intptr_t* context) {
  *context = state().context;
  return 0;
}

int cuCtxSetCurrent(std::intptr_t context) {
  state().context = context;
  return 0;
}

cudaError_t cudaSetDevice(int ordinal) {
  state().context = ordinal + 1;
  state().started.insert(ordinal);
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* ordinal) {
  *ordinal = std::max(static_cast<int>(state().context) - 1, 0);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  const stand_in::Card& card = state().card;
  card.name.copy(std::data(properties->name), sizeof properties->name);
  properties->major = card.major;
  properties->minor = card.minor;
  properties->multiProcessorCount = 100;
  properties->memoryBusWidth = 384;
  properties->integrated = card.is_integrated;
  properties->pageableMemoryAccessUsesHostPageTables = card.is_coherent;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) {
  *value = 2000000;  // the clocks, in kHz
  if (which == cudaDevAttrSingleToDoublePrecisionPerfRatio) *value = state().card.float64_ratio;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char*, int, int) { return cudaErrorNotSupported; }
cudaError_t cudaDriverGetVersion(int*) { return cudaSuccess; }
cudaError_t cudaGetDeviceCount(int*) { return cudaErrorNotSupported; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "a failure"; }
cudaError_t cudaMemsetAsync(void*, int, size_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes*, const void*) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }

int cublasCreate_v2() { return 0; }
int cublasDestroy_v2() { return 0; }
int cublasSetStream_v2() { return 0; }
int cublasSetMathMode() { return 0; }
int cublasSetWorkspace_v2() { return 0; }
int cublasSetFixedPointEmulationMantissaControl() { return 0; }
const char* cublasGetStatusString() { return "a failure"; }
int cublasGemmStridedBatchedEx_64() { return state().launch_status; }

int cublasGemmEx_64(void*, int, int, Size m, Size n, Size k, const void*, const double* a, int,
                    Size, const double* b, int, Size, const double* beta, double* c, int, Size,
                    int compute_type, int) {
  state().products.push_back({m, n, k, a, b, *beta, c, compute_type});
  return state().launch_status;
}

int cusolverDnCreate() { return 0; }
int cusolverDnCreateParams() { return 0; }
int cusolverDnSetStream() { return 0; }
int cusolverDnXsyevd_bufferSize() { return state().query_status; }

int cusolverDnXsyevd(void*, void*, int, int, Size, int, void* a) {
  state().diagonalized.push_back(a);
  return state().launch_status;
}
}
// NOLINTEND(readability-*, misc-use-internal-linkage)
