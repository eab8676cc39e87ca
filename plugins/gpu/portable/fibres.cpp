#include "gpu/fibres.h"

#include "device/gpu/card.h"
#include "device/gpu/fibre_route.h"
#include "gpu/entry.h"
#include "gpu/kernels.h"

namespace einfold::gpu {
namespace {

cudaError_t launch_fibres(const FibreParams& params, DType dtype, cudaStream_t stream) {
#ifdef EINFOLD_NVIDIA
  if (params.kernel == FibreKernel::split_tiles) return launch_fibre_split(params, stream);
#endif
  return params.kernel >= FibreKernel::small_tiles ? launch_fibre_tiles(params, dtype, stream)
                                                   : launch_fibre_rows(params, dtype, stream);
}

int multiply_fibres(void* handle, const FibreProduct* product) {
  const Queue& queue = queue_of(handle);
  return on_device(queue.ordinal, [&] {
    FibreCard card{.is_portable = is_portable(own_place)};
#ifdef EINFOLD_NVIDIA
    card.can_split = !card.is_portable && product->dtype == DType::float32 &&
                     count_of(product->axes) > 1 && !poses_as_turing() && can_split();
#endif
    for (const FibreParams& params : route_fibres(*product, card)) {
      check(launch_fibres(params, product->dtype, queue.stream), "launching a sparse product");
      if (params.segments > 0)
        check(launch_segment_sums(params, product->dtype, queue.stream), "launching a sum");
    }
  });
}

int check_fibres(void* handle, const FibreCheck* given, bool* is_sound) {
  Queue& queue = queue_of(handle);
  return on_device(queue.ordinal, [&] {
    int* fault = queue.scratch.verdict();
    *fault = 0;
    check(launch_fibre_check(*given, fault, queue.stream), "launching a check of indices");
    check(cudaStreamSynchronize(queue.stream), "cudaStreamSynchronize");
    *is_sound = *fault == 0;
  });
}

}  // namespace

const einfold_fibre_table fibre_table{.multiply = multiply_fibres, .check = check_fibres};

}  // namespace einfold::gpu
