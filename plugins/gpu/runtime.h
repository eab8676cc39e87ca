// The one header that knows the vendor. The plug-in is written in CUDA's names, and for AMD they
// stand for HIP's.
#pragma once

#include "device/gpu/portable.h"

#ifndef __HIP_PLATFORM_AMD__

#define EINFOLD_NVIDIA
#include <cuda_runtime_api.h>
#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

#else

#include <hip/hip_runtime_api.h>
#ifdef __HIP__
#include <hip/hip_runtime.h>
// It needs the one above.
#include <hip/hip_fp16.h>
#endif

// NOLINTBEGIN(readability-identifier-naming, *-reserved-identifier)
#define __grid_constant__

using cudaDeviceProp = hipDeviceProp_t;
using cudaError_t = hipError_t;
using cudaEvent_t = hipEvent_t;
using cudaMemcpyKind = hipMemcpyKind;
using cudaStream_t = hipStream_t;

#define cudaDevAttrMultiProcessorCount hipDeviceAttributeMultiprocessorCount
#define cudaDeviceCanAccessPeer hipDeviceCanAccessPeer
#define cudaDeviceEnablePeerAccess hipDeviceEnablePeerAccess
#define cudaDeviceGetAttribute hipDeviceGetAttribute
#define cudaDeviceGetPCIBusId hipDeviceGetPCIBusId
#define cudaErrorInvalidValue hipErrorInvalidValue
#define cudaErrorMemoryAllocation hipErrorOutOfMemory
#define cudaEventCreateWithFlags hipEventCreateWithFlags
#define cudaEventDestroy hipEventDestroy
#define cudaEventDisableTiming hipEventDisableTiming
#define cudaEventElapsedTime hipEventElapsedTime
#define cudaEventRecord hipEventRecord
#define cudaEventSynchronize hipEventSynchronize
#define cudaFree hipFree
#define cudaFreeHost hipHostFree
#define cudaGetDevice hipGetDevice
#define cudaGetDeviceCount hipGetDeviceCount
#define cudaGetDeviceProperties hipGetDeviceProperties
#define cudaGetErrorString hipGetErrorString
#define cudaGetLastError hipGetLastError
#define cudaHostAlloc hipHostMalloc
#define cudaHostAllocPortable hipHostMallocPortable
#define cudaHostRegister hipHostRegister
#define cudaHostRegisterPortable hipHostRegisterPortable
#define cudaHostUnregister hipHostUnregister
#define cudaMalloc hipMalloc
#define cudaMemGetInfo hipMemGetInfo
#define cudaMemcpy2DAsync hipMemcpy2DAsync
#define cudaMemcpyAsync hipMemcpyAsync
#define cudaMemcpyDefault hipMemcpyDefault
#define cudaMemcpyDeviceToDevice hipMemcpyDeviceToDevice
#define cudaMemcpyDeviceToHost hipMemcpyDeviceToHost
#define cudaMemcpyHostToDevice hipMemcpyHostToDevice
#define cudaMemsetAsync hipMemsetAsync
#define cudaSetDevice hipSetDevice
#define cudaStreamCreate hipStreamCreate
#define cudaStreamDestroy hipStreamDestroy
#define cudaStreamSynchronize hipStreamSynchronize
#define cudaStreamWaitEvent hipStreamWaitEvent
#define cudaSuccess hipSuccess
// NOLINTEND(readability-identifier-naming, *-reserved-identifier)

#endif

namespace einfold::gpu {

#ifdef EINFOLD_NVIDIA
inline constexpr Place own_place = Place::cuda;
#else
inline constexpr Place own_place = Place::hip;
#endif

#ifdef __HIP__
// For integers. Given two different types, HIP's own would take both as int.
template <class A, class B, class Common = decltype(A{} | B{})>
__device__ Common min(A a, B b) {
  return static_cast<Common>(a) < static_cast<Common>(b) ? a : b;
}
template <class A, class B, class Common = decltype(A{} | B{})>
__device__ Common max(A a, B b) {
  return static_cast<Common>(a) < static_cast<Common>(b) ? b : a;
}
#endif

}  // namespace einfold::gpu
