#include "xla.h"

#ifndef EINFOLD_HAS_XLA

void einfold::python::bind_xla(nanobind::module_& /*module*/) {}

#else

#include <nanobind/stl/optional.h>
#include <xla/ffi/api/c_api.h>

#include <algorithm>
#include <cfenv>
#include <mutex>

#include "einfold/gradient.hpp"
#include "einfold/linalg.hpp"
#include "einfold/memory_pool.hpp"
#include "gil.h"

namespace einfold::python {
namespace {

namespace nb = nanobind;

DType dtype_from_xla(XLA_FFI_DataType type) {
  switch (type) {
    case XLA_FFI_DataType_PRED: return DType::boolean;
    case XLA_FFI_DataType_S8: return DType::int8;
    case XLA_FFI_DataType_S16: return DType::int16;
    case XLA_FFI_DataType_S32: return DType::int32;
    case XLA_FFI_DataType_S64: return DType::int64;
    case XLA_FFI_DataType_U8: return DType::uint8;
    case XLA_FFI_DataType_U16: return DType::uint16;
    case XLA_FFI_DataType_U32: return DType::uint32;
    case XLA_FFI_DataType_U64: return DType::uint64;
    case XLA_FFI_DataType_F16: return DType::float16;
    case XLA_FFI_DataType_BF16: return DType::bfloat16;
    case XLA_FFI_DataType_F32: return DType::float32;
    case XLA_FFI_DataType_F64: return DType::float64;
    case XLA_FFI_DataType_C64: return DType::complex64;
    case XLA_FFI_DataType_C128: return DType::complex128;
    default: throw Error(EINFOLD_ERROR_TYPE, "XLA passed an element type that is not supported.");
  }
}

// XLA's C API does not say, so this asks JAX.
std::int64_t free_in_xla_pool(int ordinal) {
  const WithGil gil;
  try {
    return nb::cast<std::int64_t>(nb::module_::import_("einfold._xla").attr("free_bytes")(ordinal));
  } catch (const std::exception&) {
    return 0;
  }
}

// One call's buffers and attributes. Each attribute is a string of words that end in a null.
class Frame {
 public:
  Frame(const XLA_FFI_CallFrame& frame, Place place) : frame_(frame), place_(place) {
    if (place == Place::host) return;
    XLA_FFI_Stream_Get_Args stream{XLA_FFI_Stream_Get_Args_STRUCT_SIZE, nullptr, frame.ctx,
                                   nullptr};
    XLA_FFI_DeviceOrdinal_Get_Args ordinal{XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE, nullptr,
                                           frame.ctx, 0};
    check(frame.api->XLA_FFI_Stream_Get(&stream));
    check(frame.api->XLA_FFI_DeviceOrdinal_Get(&ordinal));
    control_.stream = stream.stream;
    device_ = ordinal.device_ordinal;
  }

  std::vector<Tensor> operands() const { return tensors(frame_.args.args, frame_.args.size); }
  std::vector<Tensor> results() const { return tensors(frame_.rets.rets, frame_.rets.size); }
  const RunControl& control() const { return control_; }

  std::vector<std::string> words(std::string_view name) const {
    std::vector<std::string> found;
    for (std::int64_t i = 0; i < frame_.attrs.size; ++i) {
      if (view(frame_.attrs.names[i]) != name) continue;
      std::string_view rest = view(static_cast<const XLA_FFI_ByteSpan*>(frame_.attrs.attrs[i]));
      for (size_t end = 0; (end = rest.find('\0')) != std::string_view::npos;) {
        found.emplace_back(rest.substr(0, end));
        rest.remove_prefix(end + 1);
      }
    }
    return found;
  }

  Options options() const {
    const std::vector<std::string> pairs = words("options");
    Options options;
    for (size_t i = 0; i + 1 < pairs.size(); i += 2) options.set(pairs[i], pairs[i + 1]);
    return options;
  }

  // XLA's allocator. `was_refused` is set if that has no block as large as its free memory
  // promised.
  MemoryPool pool(bool& was_refused) const {
    // XLA refuses a request for more, though its allocators for GPUs all align to 256 bytes.
    constexpr size_t alignment = 16;
    return {.place = place_,
            .device = device_,
            .stream = control_.stream,
            .free_bytes = [this] { return free_in_xla_pool(device_); },
            .allocate = [this, &was_refused](std::int64_t bytes) -> void* {
              XLA_FFI_DeviceMemory_Allocate_Args args{
                  XLA_FFI_DeviceMemory_Allocate_Args_STRUCT_SIZE,
                  nullptr,
                  frame_.ctx,
                  static_cast<size_t>(bytes),
                  alignment,
                  nullptr};
              if (succeeds(frame_.api->XLA_FFI_DeviceMemory_Allocate(&args))) return args.data;
              was_refused = true;
              return nullptr;
            },
            .release =
                [this](void* memory, std::int64_t bytes) {
                  XLA_FFI_DeviceMemory_Free_Args args{XLA_FFI_DeviceMemory_Free_Args_STRUCT_SIZE,
                                                      nullptr, frame_.ctx,
                                                      static_cast<size_t>(bytes), memory};
                  succeeds(frame_.api->XLA_FFI_DeviceMemory_Free(&args));
                }};
  }

 private:
  static std::string_view view(const XLA_FFI_ByteSpan* span) { return {span->ptr, span->len}; }

  bool succeeds(XLA_FFI_Error* error) const {
    if (error == nullptr) return true;
    XLA_FFI_Error_Destroy_Args args{XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, nullptr, error};
    frame_.api->XLA_FFI_Error_Destroy(&args);
    return false;
  }

  void check(XLA_FFI_Error* error) const {
    if (succeeds(error)) return;
    throw Error(EINFOLD_ERROR_SETUP, "XLA did not give the stream and the ordinal of its GPU.");
  }

  std::vector<Tensor> tensors(void* const* buffers, std::int64_t count) const {
    std::vector<Tensor> all;
    for (const void* each : std::span(buffers, count)) {
      const auto& buffer = *static_cast<const XLA_FFI_Buffer*>(each);
      all.push_back({.data = buffer.data,
                     .dtype = dtype_from_xla(buffer.dtype),
                     .shape = {buffer.dims, buffer.dims + buffer.rank},
                     .place = place_,
                     .device = device_});
    }
    return all;
  }

  const XLA_FFI_CallFrame& frame_;
  Place place_;
  int device_ = 0;
  RunControl control_;
};

Report contract(const Frame& frame) {
  Subscripts subscripts(frame.words("subscripts").at(0));
  subscripts.sliced = frame.words("sliced");
  for (const std::string& word : frame.words("path")) {
    if (word == "step") {
      subscripts.path.emplace_back();
    } else {
      subscripts.path.at(subscripts.path.size() - 1).push_back(std::stoll(word));
    }
  }
  std::vector<Tensor> operands = frame.operands();
  const std::vector<std::string> places = frame.words("gradient_of");
  if (places.empty())
    return einsum(subscripts, operands, frame.results().at(0), frame.options(), frame.control());
  // The results are gradients, and the cotangent follows the operands.
  Derivatives derivatives{.cotangent = operands.at(places.size()), .gradients = frame.results()};
  operands.pop_back();
  for (const std::string& place : places) derivatives.gradient_of.push_back(std::stoi(place));
  return value_and_grad(subscripts, operands, derivatives, frame.options(), frame.control());
}

// The words are the operation, upper, full, transpose and unit_diagonal, and perhaps the two ends
// of a subset. A function comes by its name.
Report factorize(const Frame& frame) {
  const std::vector<std::string> words = frame.words("problem");
  linalg::Problem problem{.operation = static_cast<linalg::Operation>(std::stoi(words.at(0))),
                          .upper = words.at(1) == "1",
                          .full = words.at(2) == "1",
                          .with_status = true,
                          .transpose = static_cast<linalg::Transpose>(std::stoi(words.at(3))),
                          .unit_diagonal = words.at(4) == "1"};
  if (words.size() > 5) problem.subset = {std::stoll(words.at(5)), std::stoll(words.at(6))};
  for (const std::string& name : frame.words("function"))
    problem.function = linalg::spectral_function(name);
  return linalg::run(problem, frame.operands(), frame.results(), frame.options(), frame.control());
}

nb::list words_of(const linalg::Problem& problem) {
  nb::list words;
  words.append(static_cast<int>(problem.operation));
  for (const bool flag : {problem.upper, problem.full}) words.append(flag ? 1 : 0);
  words.append(static_cast<int>(problem.transpose));
  words.append(problem.unit_diagonal ? 1 : 0);
  if (problem.subset) words.extend(nb::make_tuple(problem.subset->first, problem.subset->second));
  return words;
}

Report run(const Frame& frame) {
  return frame.words("problem").empty() ? contract(frame) : factorize(frame);
}

// If XLA's free memory turns out to be in pieces, the call is planned anew without it.
Report run_with_pool(const Frame& frame) {
  bool was_refused = false;
  try {
    const MemoryPoolScope scope(frame.pool(was_refused));
    return run(frame);
  } catch (const BudgetError&) {
    if (!was_refused) throw;
  }
  return run(frame);
}

// XLA's threads flush subnormal numbers to zero, which threads that einfold starts would inherit.
class DefaultArithmetic {
 public:
  DefaultArithmetic() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultArithmetic(const DefaultArithmetic&) = delete;
  DefaultArithmetic& operator=(const DefaultArithmetic&) = delete;
  ~DefaultArithmetic() { std::fesetenv(&callers_); }

 private:
  std::fenv_t callers_{};
};

struct Latest {
  std::mutex mutex;
  std::optional<Report> report;
};

// Never destroyed, since XLA's threads outlive main.
Latest& latest() {
  static auto* const instance = new Latest;
  return *instance;
}

// XLA refuses a handler newer than itself. Nothing used here has changed since version 0.1.
void describe_handler(const XLA_FFI_CallFrame& frame) {
  XLA_FFI_Metadata& metadata =
      *reinterpret_cast<XLA_FFI_Metadata_Extension*>(frame.extension_start)->metadata;
  const int minor = frame.api == nullptr ? 1 : frame.api->api_version.minor_version;
  metadata.api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR,
                          std::min(minor, XLA_FFI_API_MINOR)};
  metadata.traits = 0;
}

template <Place place>
XLA_FFI_Error* handle(XLA_FFI_CallFrame* call) {
  if (call->extension_start != nullptr &&
      call->extension_start->type == XLA_FFI_Extension_Metadata) {
    describe_handler(*call);
    return nullptr;
  }
  const auto failure = [&](const std::exception& error, XLA_FFI_Error_Code code) {
    XLA_FFI_Error_Create_Args args{XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, error.what(),
                                   code};
    return call->api->XLA_FFI_Error_Create(&args);
  };
  try {
    const DefaultArithmetic arithmetic;
    const Frame frame(*call, place);
    Report report = place == Place::host ? run(frame) : run_with_pool(frame);
    const std::scoped_lock lock(latest().mutex);
    latest().report = std::move(report);
    return nullptr;
  } catch (const BudgetError& error) {
    return failure(error, XLA_FFI_Error_Code_RESOURCE_EXHAUSTED);
  } catch (const std::exception& error) {
    return failure(error, XLA_FFI_Error_Code_FAILED_PRECONDITION);
  }
}

}  // namespace

void bind_xla(nb::module_& module) {
  nb::dict handlers;
  handlers["cpu"] = nb::capsule(reinterpret_cast<void*>(&handle<Place::host>));
  handlers["CUDA"] = nb::capsule(reinterpret_cast<void*>(&handle<Place::cuda>));
  handlers["ROCM"] = nb::capsule(reinterpret_cast<void*>(&handle<Place::hip>));
  module.attr("XLA_HANDLERS") = handlers;
  module.def("xla_words", words_of);
  module.def("xla_report", [] {
    const std::scoped_lock lock(latest().mutex);
    return latest().report;
  });
}

}  // namespace einfold::python

#endif
