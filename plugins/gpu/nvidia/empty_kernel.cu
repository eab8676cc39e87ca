#include "gpu/nvidia/empty_kernel.h"

namespace einfold::gpu {
namespace {

__global__ void empty_kernel() {}

}  // namespace

cudaError_t describe_empty_kernel(cudaFuncAttributes& attributes) {
  return cudaFuncGetAttributes(&attributes, empty_kernel);
}

}  // namespace einfold::gpu
