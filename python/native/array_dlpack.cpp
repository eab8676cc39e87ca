// Exports an array to other libraries through DLPack.
#include <nanobind/ndarray.h>

#include <cstring>

#include "arrays.h"

namespace einfold::python {
namespace {

namespace nb = nanobind;
using nb::dlpack::dltensor;

// The layouts of DLManagedTensor and DLManagedTensorVersioned.
struct Managed {
  dltensor tensor;
  void* owner;
  void (*release)(Managed*);
};
struct Versioned {
  std::uint32_t major, minor;
  void* owner;
  void (*release)(Versioned*);
  std::uint64_t flags;  // 1 for read-only
  dltensor tensor;
};

struct Export {
  Array array;
  Tensor shared;
  Managed managed{};
  Versioned versioned{};
};

template <class Form>
void delete_export(Form* form) {
  delete static_cast<Export*>(form->owner);
}

// A consumer renames the capsule, and then calls the deleter itself.
template <class Form>
void drop_capsule(PyObject* capsule) {
  const char* name = PyCapsule_GetName(capsule);
  if (std::strncmp(name, "used_", 5) != 0)
    delete_export(static_cast<Form*>(PyCapsule_GetPointer(capsule, name)));
}

nb::dlpack::dtype_code code_of(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  if (dtype == DType::boolean) return Code::Bool;
  if (dtype <= DType::uint64) return dtype <= DType::int64 ? Code::Int : Code::UInt;
  if (dtype == DType::bfloat16) return Code::Bfloat;
  return dtype <= DType::float64 ? Code::Float : Code::Complex;
}

}  // namespace

nb::object to_dlpack(const Array& array, const Tensor& shared, bool is_versioned) {
  auto owner = std::make_unique<Export>(Export{array, shared});
  dltensor tensor;
  tensor.data = const_cast<void*>(shared.data);  // NOLINT(*-const-cast): it is the array's own.
  const int gpu = shared.place == Place::hip ? nb::device::rocm::value : nb::device::cuda::value;
  tensor.device = {shared.place == Place::host ? nb::device::cpu::value : gpu, shared.device};
  tensor.ndim = array.rank();
  tensor.dtype = {static_cast<std::uint8_t>(code_of(shared.dtype)),
                  static_cast<std::uint8_t>(8 * size_of(shared.dtype)), 1};
  tensor.shape = owner->shared.shape.data();
  tensor.strides = owner->shared.strides.data();
  owner->managed = {tensor, owner.get(), delete_export<Managed>};
  owner->versioned = {
      1, 0, owner.get(), delete_export<Versioned>, array.is_writable() ? 0U : 1U, tensor};
  PyObject* capsule =
      is_versioned ? PyCapsule_New(&owner->versioned, "dltensor_versioned", drop_capsule<Versioned>)
                   : PyCapsule_New(&owner->managed, "dltensor", drop_capsule<Managed>);
  if (capsule == nullptr) throw nb::python_error();
  std::ignore = owner.release();
  return nb::steal(capsule);
}

}  // namespace einfold::python
