#include "tensors.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <unordered_map>

#include "einfold/error.hpp"
#include "einfold/sparse.hpp"
#include "einfold/store.hpp"
#include "einfold/structure.hpp"
#include "gil.h"

namespace einfold::python {
namespace {

namespace nb = nanobind;
using Code = nb::dlpack::dtype_code;

[[noreturn]] void reject_type(const std::string& shown) {
  throw Error(EINFOLD_ERROR_TYPE,
              "the element type " + shown + " is not supported. Use bool, " +
                  "integers, or real or complex floats up to double precision.");
}

DType dtype_from(Code code, std::int64_t bytes) {
  const auto widened = [&](DType narrowest) {
    return static_cast<DType>(static_cast<int>(narrowest) +
                              std::countr_zero(static_cast<std::uint64_t>(bytes)));
  };
  const bool is_word = bytes == 1 || bytes == 2 || bytes == 4 || bytes == 8;
  if (code == Code::Bool && bytes == 1) return DType::boolean;
  if (code == Code::Int && is_word) return widened(DType::int8);
  if (code == Code::UInt && is_word) return widened(DType::uint8);
  if (code == Code::Bfloat && bytes == 2) return DType::bfloat16;
  if (code == Code::Float && bytes == 2) return DType::float16;
  if (code == Code::Float && bytes == 4) return DType::float32;
  if (code == Code::Float && bytes == 8) return DType::float64;
  if (code == Code::Complex && bytes == 8) return DType::complex64;
  if (code == Code::Complex && bytes == 16) return DType::complex128;
  reject_type("with DLPack code " + std::to_string(static_cast<int>(code)) + " and " +
              std::to_string(bytes) + " bytes");
}

Code code_of_format(std::string_view format) {
  const char letter = format.at(format.find_first_not_of("@=<>"));
  const auto among = [&](std::string_view letters) {
    return letters.find(letter) != std::string::npos;
  };
  if (letter == '?') return Code::Bool;
  if (letter == 'Z') return Code::Complex;
  if (among("bhilq")) return Code::Int;
  if (among("BHILQ")) return Code::UInt;
  if (among("efd")) return Code::Float;
  reject_type("'" + std::string(format) + "'");
}

// The leading fields of NumPy's type and array objects, which its C ABI has fixed since 1.7. Their
// head is in Python's stable ABI. The buffer protocol would allocate and format a description of
// each new array.
struct NumpyType {
  PyObject head;
  PyTypeObject* scalar_type;
  char kind, letter, byte_order, unused;
  int number;
};

struct NumpyArray {
  PyObject head;
  void* data;
  int ndim;
  const Py_ssize_t* shape;
  const Py_ssize_t* strides;
  PyObject* base;
  const NumpyType* type;
};

bool is_numpy_array(nb::handle source) {
  static nb::handle ndarray;  // set under the GIL, and never released
  if (!ndarray) ndarray = nb::getattr(nb::module_::import_("numpy"), "ndarray").release();
  return source.type().is(ndarray);
}

// Nothing unless the array is aligned, in this machine's byte order, and of a type that we have.
std::optional<Tensor> from_numpy(nb::handle source) {
  using enum DType;
  static_assert(sizeof(long) == 8);
  // By NumPy's numbers for them. Its long double is next, then its complex types.
  constexpr std::array real_types{boolean, int8,   uint8, int16,  uint16,  int32,  uint32,
                                  int64,   uint64, int64, uint64, float32, float64};
  const auto& array = *reinterpret_cast<const NumpyArray*>(source.ptr());
  const int number = array.type->number;
  std::optional<DType> dtype;
  if (number >= 0 && number < std::ssize(real_types)) dtype = real_types.at(number);
  if (number == 14) dtype = complex64;
  if (number == 15) dtype = complex128;
  if (number == 23) dtype = float16;
  if (!dtype || (array.type->byte_order != '=' && array.type->byte_order != '|'))
    return std::nullopt;
  const std::int64_t size = size_of(*dtype);
  Tensor tensor{array.data,
                *dtype,
                {array.shape, array.shape + array.ndim},
                {array.strides, array.strides + array.ndim}};
  auto offsets = reinterpret_cast<std::int64_t>(array.data);
  for (std::int64_t& stride : tensor.strides) {
    offsets |= stride;
    stride >>= std::countr_zero(static_cast<std::uint64_t>(size));
  }
  if ((offsets & (size - 1)) != 0) return std::nullopt;
  return tensor;
}

Tensor from_buffer(const Py_buffer& view) {
  Tensor tensor{view.buf,
                dtype_from(code_of_format(view.format), view.itemsize),
                {view.shape, view.shape + view.ndim},
                {view.strides, view.strides + view.ndim}};
  for (std::int64_t& stride : tensor.strides) stride /= view.itemsize;
  return tensor;
}

// The capsule stays unconsumed, and so keeps its producer's memory alive.
const nb::dlpack::dltensor* tensor_in(nb::handle capsule) {
  const void* tensor = PyCapsule_GetPointer(capsule.ptr(), "dltensor");
  if (tensor == nullptr) throw nb::python_error();
  return static_cast<const nb::dlpack::dltensor*>(tensor);
}

Tensor from_capsule(nb::handle capsule) {
  const nb::dlpack::dltensor* given = tensor_in(capsule);
  const std::int64_t size = given->dtype.bits / 8;
  Tensor tensor{static_cast<const char*>(given->data) + given->byte_offset,
                dtype_from(static_cast<Code>(given->dtype.code), size * given->dtype.lanes),
                {given->shape, given->shape + given->ndim}};
  if (given->strides != nullptr)
    tensor.strides.assign(given->strides, given->strides + given->ndim);
  // Some producers divide a negative stride in bytes as if it were unsigned. This undoes that.
  for (std::int64_t& stride : tensor.strides) {
    stride = static_cast<std::int64_t>(static_cast<std::uint64_t>(stride) * size) / size;
  }
  const int kind = given->device.device_type;
  if (kind == nb::device::cuda::value || kind == nb::device::cuda_managed::value) {
    tensor.place = Place::cuda;
    tensor.device = given->device.device_id;
  } else if (kind == nb::device::rocm::value) {
    tensor.place = Place::hip;
    tensor.device = given->device.device_id;
  } else if (kind != nb::device::cpu::value && kind != nb::device::cuda_host::value &&
             kind != nb::device::rocm_host::value) {
    throw Error(EINFOLD_ERROR_TYPE, "an array is on a device of DLPack type " +
                                        std::to_string(kind) +
                                        ". Move it to the host or to a CUDA or ROCm GPU.");
  }
  return tensor;
}

// Python gets copies, which it may keep. The functions borrow `fields`, so that a plan can hold
// them without keeping the caller's object alive, and drop them without the GIL.
Tensor from_store(nb::handle fields) {
  using Extents = std::vector<std::int64_t>;
  const DType dtype = parse_dtype(nb::cast<std::string>(fields[1]));
  const auto bytes_in = [dtype](Store::Indices extents) {
    return std::accumulate(extents.begin(), extents.end(), std::int64_t{size_of(dtype)},
                           std::multiplies());
  };
  const auto listed = [](Store::Indices numbers) {
    return Extents(numbers.begin(), numbers.end());
  };
  return tensor_of({.dtype = dtype,
                    .shape = nb::cast<Extents>(fields[0]),
                    .chunks = nb::cast<Extents>(fields[2]),
                    .read =
                        [=](Store::Indices origin, Store::Indices extents, void* data) {
                          const WithGil gil;
                          const Buffer box(fields[4](listed(origin), listed(extents)),
                                           PyBUF_SIMPLE);
                          std::memcpy(data, box.view().buf, bytes_in(extents));
                        },
                    .write =
                        [=](Store::Indices origin, Store::Indices extents, const void* data) {
                          const WithGil gil;
                          const nb::object box = nb::steal(PyByteArray_FromStringAndSize(
                              static_cast<const char*>(data), bytes_in(extents)));
                          if (!box) throw nb::python_error();
                          fields[5](listed(origin), listed(extents), box);
                        },
                    .identity = nb::cast<nb::bytes>(fields[3]).c_str()});
}

}  // namespace

Buffer::Buffer(nb::handle source, int flags) : view_(new Py_buffer{}) {
  if (PyObject_GetBuffer(source.ptr(), view_.get(), flags) != 0) throw nb::python_error();
}

void Buffer::Release::operator()(Py_buffer* view) const {
  PyBuffer_Release(view);
  delete view;
}

void Tensors::add(nb::handle source, bool is_output) {
  if (PyCapsule_CheckExact(source.ptr())) {
    kept_.push_back(nb::borrow(source));
    tensors_.push_back(from_capsule(source));
  } else if (nb::isinstance<nb::dict>(source) &&
             nb::borrow<nb::dict>(source).contains("symmetry")) {
    add(source["source"], is_output);
    Tensor& tensor = tensors_.back();
    const Symmetry symmetry = parse_symmetry(nb::cast<std::string>(source["symmetry"]));
    if (const nb::object shape = source["unpacked_shape"]; !shape.is_none()) {
      tensor = packed_tensor(tensor, nb::cast<std::vector<std::int64_t>>(shape), symmetry);
    } else if (!tensor.is_block()) {
      tensor.symmetry = symmetry;
    }
  } else if (nb::isinstance<nb::list>(source) && nb::len(source) == 3) {
    add(source[0], is_output);
    tensors_.back().whole_shape = nb::cast<std::vector<std::int64_t>>(source[1]);
    tensors_.back().origin = nb::cast<std::vector<std::int64_t>>(source[2]);
  } else if (nb::isinstance<nb::list>(source)) {
    add(source[0], is_output);
    tensors_.back().conjugated = true;
  } else if (nb::isinstance<nb::dict>(source)) {
    const auto first = std::ssize(tensors_);
    for (const nb::handle vector : nb::object(source["vectors"])) add(vector, false);
    Sparse sparse{nb::cast<std::vector<std::int64_t>>(source["shape"]),
                  tensors_.at(first),
                  {tensors_.begin() + first + 1, tensors_.end()}};
    if (const nb::object axis = source["compressed_axis"]; !axis.is_none())
      sparse.compressed_axis = nb::cast<int>(axis);
    tensors_.resize(first);
    tensors_.push_back(sparse_tensor(std::move(sparse)));
  } else if (nb::isinstance<nb::bytes>(source)) {
    const auto bytes = nb::borrow<nb::bytes>(source);
    const std::string path(bytes.c_str(), bytes.size());
    if (path.find('\0') != std::string::npos) throw nb::value_error("a path has a null character.");
    tensors_.push_back(is_output ? output_file(path) : input_file(path));
  } else if (nb::isinstance<nb::tuple>(source) && nb::len(source) > 2) {
    kept_.push_back(nb::borrow(source));
    tensors_.push_back(from_store(source));
  } else if (nb::isinstance<nb::tuple>(source)) {
    tensors_.push_back({.dtype = parse_dtype(nb::cast<std::string>(source[1])),
                        .shape = nb::cast<std::vector<std::int64_t>>(source[0])});
  } else {
    const int flags = is_output ? PyBUF_RECORDS : PyBUF_RECORDS_RO;
    tensors_.push_back(from_buffer(buffers_.emplace_back(source, flags).view()));
  }
}

Tensors Tensors::of(const nb::list& sources) {
  Tensors made;
  std::unordered_map<PyObject*, size_t> backed;
  for (const nb::handle source : sources) {
    if (const auto seen = backed.find(source.ptr()); seen != backed.end()) {
      made.tensors_.push_back(made.tensors_[seen->second]);
      continue;
    }
    made.add(source, false);
    if (made.tensors_.back().backing) backed[source.ptr()] = made.tensors_.size() - 1;
  }
  return made;
}

std::optional<Tensors> Tensors::of_plain(const nb::sequence& sources) {
  Tensors made;
  made.tensors_.reserve(nb::len(sources));
  made.kept_.reserve(made.tensors_.capacity());
  for (const nb::handle source : sources) {
    if (!is_numpy_array(source)) {
      made.add(source, false);
    } else if (std::optional<Tensor> tensor = from_numpy(source)) {
      made.kept_.push_back(nb::borrow(source));
      made.tensors_.push_back(std::move(*tensor));
    } else {
      return std::nullopt;
    }
    const Tensor& first = made.tensors_.front();
    const Tensor& last = made.tensors_.back();
    if (last.place != first.place || last.device != first.device) return std::nullopt;
  }
  return made;
}

void* address_of(nb::handle source) {
  if (!is_numpy_array(source)) return PyLong_AsVoidPtr(source.ptr());
  return reinterpret_cast<const NumpyArray*>(source.ptr())->data;
}

std::vector<void*> addresses_of(const nb::sequence& sources) {
  std::vector<void*> addresses;
  addresses.reserve(nb::len(sources));
  for (const nb::handle source : sources) addresses.push_back(address_of(source));
  return addresses;
}

nb::bytes layouts_of(const nb::iterable& capsules) {
  std::vector<std::int64_t> numbers;
  for (const nb::handle capsule : capsules) {
    const nb::dlpack::dltensor& tensor = *tensor_in(capsule);
    numbers.insert(numbers.end(), {tensor.device.device_type, tensor.device.device_id,
                                   std::bit_cast<std::int32_t>(tensor.dtype),
                                   tensor.strides != nullptr ? tensor.ndim : ~tensor.ndim});
    for (const std::int64_t* axes : {tensor.shape, tensor.strides}) {
      if (axes != nullptr) numbers.insert(numbers.end(), axes, axes + tensor.ndim);
    }
  }
  return nb::bytes(numbers.data(), std::span(numbers).size_bytes());
}

nb::object shape_in_python(const Tensor& tensor) {
  nb::object shape = nb::steal(PyTuple_New(std::ssize(tensor.shape)));
  if (!shape) throw nb::python_error();
  for (Py_ssize_t axis = 0; axis < std::ssize(tensor.shape); ++axis)
    PyTuple_SetItem(shape.ptr(), axis, nb::int_(tensor.shape[axis]).release().ptr());
  if (!tensor.is_block()) return shape;
  nb::object block = nb::module_::import_("einfold._blocks").attr("BlockShape")(shape);
  block.attr("whole") = tensor.whole_shape;
  block.attr("origin") = tensor.origin;
  return block;
}

}  // namespace einfold::python
