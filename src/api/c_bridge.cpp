#include "api/c_bridge.h"

#include <new>

#include "api/c_sparse.h"
#include "contract/request.h"
#include "einfold/ranks.hpp"
#include "einfold/store.hpp"
#include "einfold/structure.hpp"
#include "machine/settings.h"

namespace einfold {
namespace {

constexpr size_t least_tensor_size = offsetof(einfold_tensor, whole_shape);
constexpr size_t least_control_size = offsetof(einfold_control, user_data) + sizeof(void*);
constexpr size_t least_store_size = offsetof(einfold_store, identity) + sizeof(void*);

// A larger `size` field is taken to be uninitialized, not to come from a later release.
constexpr size_t most_struct_size = 4096;

struct ThreadState {
  std::string error;
  std::int64_t needed = 0;
  std::int64_t available = 0;
  Report report;
  std::string report_json;
  std::vector<Tensor> described;
};

ThreadState& thread_state() {
  thread_local ThreadState state;
  return state;
}

template <class T>
T* element_at(T* first, size_t index) {
  using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
  T* element = reinterpret_cast<T*>(reinterpret_cast<Byte*>(first) + (index * first->size));
  if (element->size == first->size) return element;
  fail_value("einfold_tensor ", index, " of an array has size ", element->size,
             ", but the first has ", first->size, ". Set each to sizeof(einfold_tensor).");
}

// A NULL callback gives an empty function, which is an error only for a call that needs it.
template <class Data>
auto checked_callback(int (*function)(void*, const int64_t*, const int64_t*, Data*),
                      void* user_data, const char* name) {
  std::function<void(Store::Indices, Store::Indices, Data*)> checked;
  if (function == nullptr) return checked;
  checked = [=](Store::Indices origin, Store::Indices extents, Data* data) {
    const int code = function(user_data, origin.data(), extents.data(), data);
    if (code == 0) return;
    throw Error(EINFOLD_ERROR_STORE,
                concat("a store's ", name, " returned ", code, " for the box of shape ",
                       format_shape(Shape(extents.begin(), extents.end())), " at ",
                       format_shape(Shape(origin.begin(), origin.end())), "."));
  };
  return checked;
}

// Makes a store's tensor, with the type, shape and conjugation of `described`.
Tensor with_store(const Tensor& described, const einfold_store* caller) {
  const einfold_store given = read_sized(caller, least_store_size, "einfold_store");
  if (described.is_block()) fail_value("a store is a whole tensor, and takes no whole_shape.");
  Store store{.dtype = described.dtype,
              .shape = described.shape,
              .read = checked_callback(given.read, given.user_data, "read"),
              .write = checked_callback(given.write, given.user_data, "write")};
  if (given.chunks != nullptr) store.chunks.assign(given.chunks, given.chunks + store.shape.size());
  const auto number = [](auto pointer) { return reinterpret_cast<std::uintptr_t>(pointer); };
  store.identity = given.identity != nullptr ? given.identity
                                             : concat(number(given.read), " ", number(given.write),
                                                      " ", number(given.user_data));
  Tensor tensor = tensor_of(std::move(store));
  tensor.conjugated = described.conjugated;
  return tensor;
}

Tensor with_symmetry(einfold_tensor given, bool is_output) {
  const Symmetry symmetry =
      parse_symmetry(required(std::exchange(given.symmetry, nullptr), "symmetry"));
  const einfold_tensor* packed = std::exchange(given.packed, nullptr);
  given.size = sizeof given;
  if (packed == nullptr) {
    Tensor tensor = from_c(given, is_output);
    tensor.symmetry = symmetry;
    return tensor;
  }
  if (read_sized(packed, least_tensor_size, "einfold_tensor").packed != nullptr)
    fail_value("the data of a packed einfold_tensor cannot be packed itself.");
  einfold_tensor shaped = to_c({});
  shaped.shape = given.shape;
  shaped.rank = given.rank;
  Tensor tensor = packed_tensor(from_c(*packed, is_output), from_c(shaped, false).shape, symmetry);
  tensor.conjugated = tensor.conjugated != (given.conjugated != 0);
  return tensor;
}

}  // namespace

Options options_of(const einfold_context* context) {
  return context == nullptr ? Options{} : context->options;
}

Report& last_report() { return thread_state().report; }

einfold_status note_failure() noexcept {
  ThreadState& state = thread_state();
  state.needed = state.available = 0;
  try {
    try {
      throw;
    } catch (const BudgetError& error) {
      state.needed = error.needed();
      state.available = error.available();
      state.error = error.what();
      return error.status();
    } catch (const Error& error) {
      state.error = error.what();
      return error.status();
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      state.error = error.what();
    } catch (...) {
      state.error = "a callback threw an exception.";
    }
    return EINFOLD_ERROR_INTERNAL;
  } catch (const std::bad_alloc&) {
    state.error = "out of memory";  // fits the small-string buffer, so nothing is allocated
    return EINFOLD_ERROR_BUDGET;
  }
}

einfold_status guard(const einfold_context* context, const std::function<void()>& body) noexcept {
  return guard([&] {
    const Options defaults;
    const Options& options = context == nullptr ? defaults : context->options;
    if (!resolve_settings(options)->comm) return body();
    Ranks(options).together(body);
  });
}

size_t common_size(const void* given, size_t least, size_t own, const char* type) {
  const size_t size = *static_cast<const size_t*>(given);
  if (size < least || size > most_struct_size || size % alignof(size_t) != 0) {
    fail_value("an ", type, " has size ", size, ". Set it to sizeof(", type, ").");
  }
  return std::min(size, own);
}

void read_sized(const void* given, size_t least, void* own, size_t own_size, const char* type) {
  const size_t common = common_size(given, least, own_size, type);
  std::memcpy(own, given, common);
  const auto* bytes = static_cast<const char*>(given);
  const size_t size = *static_cast<const size_t*>(given);
  if (std::all_of(bytes + common, bytes + size, [](char byte) { return byte == 0; })) return;
  fail_value("an ", type, " has fields set that einfold ", einfold_version(),
             " does not know. Use a newer library.");
}

Tensor from_c(const einfold_tensor& caller, bool is_output) {
  const einfold_tensor given = read_sized(&caller, least_tensor_size, "einfold_tensor");
  if (given.symmetry != nullptr || given.packed != nullptr) return with_symmetry(given, is_output);
  if (given.place == EINFOLD_FILE && given.path != nullptr && given.store == nullptr &&
      given.sparse == nullptr) {
    Tensor file = is_output ? output_file(given.path) : input_file(given.path);
    file.conjugated = given.conjugated != 0;
    return file;
  }
  if (given.rank < 0 || given.rank > max_dimensions) {
    fail_value("an einfold_tensor has rank ", given.rank, "; the limit is ", max_dimensions, ".");
  }
  if (given.dtype < 0 || given.dtype > EINFOLD_COMPLEX128) {
    fail_type("an einfold_tensor has dtype ", given.dtype, ", which is no einfold_dtype.");
  }
  if (given.place < 0 || given.place > EINFOLD_HIP) {
    fail_value("an einfold_tensor has place ", given.place, ", which is no einfold_place.");
  }
  if ((given.whole_shape == nullptr) != (given.origin == nullptr)) {
    fail_value("an einfold_tensor needs both whole_shape and origin, or neither.");
  }
  const auto numbers = [&](const std::int64_t* first) {
    return first == nullptr ? Shape{} : Shape(first, first + given.rank);
  };
  if (given.rank > 0) required(given.shape, "shape");
  Tensor tensor{.data = given.data,
                .dtype = static_cast<DType>(given.dtype),
                .shape = numbers(given.shape),
                .strides = numbers(given.strides),
                .place = static_cast<Place>(given.place),
                .device = given.device,
                .whole_shape = numbers(given.whole_shape),
                .origin = numbers(given.origin),
                .conjugated = given.conjugated != 0};
  if (given.store != nullptr && given.sparse != nullptr)
    fail_value("an einfold_tensor has both `store` and `sparse`. Set one of them.");
  if (given.sparse != nullptr) return with_entries(tensor, given.sparse);
  if (given.store != nullptr) return with_store(tensor, given.store);
  return tensor;
}

std::vector<Tensor> from_c(const einfold_tensor* tensors, size_t count, bool are_results) {
  std::vector<Tensor> all;
  for (size_t i = 0; i < count; ++i) {
    required(tensors, are_results ? "results" : "operands");
    all.push_back(from_c(*element_at(tensors, i), are_results));
  }
  return all;
}

RunControl from_c(const einfold_control* caller) {
  if (caller == nullptr) return {};
  const einfold_control given = read_sized(caller, least_control_size, "einfold_control");
  RunControl control{.stream = given.stream};
  if (given.alpha != nullptr) control.alpha = *given.alpha;
  if (given.beta != nullptr) control.beta = *given.beta;
  if (given.should_stop != nullptr) {
    control.should_stop = [ask = given.should_stop, data = given.user_data] {
      return ask(data) != 0;
    };
  }
  return control;
}

einfold_tensor to_c(const Tensor& tensor) {
  const auto first = [](const Shape& numbers) {
    return numbers.empty() ? nullptr : numbers.data();
  };
  return {.size = sizeof(einfold_tensor),
          .data = nullptr,
          .shape = first(tensor.shape),
          .strides = first(tensor.strides),
          .rank = count_of(tensor.shape),
          .dtype = static_cast<int32_t>(tensor.dtype),
          .place = static_cast<int32_t>(tensor.place),
          .device = tensor.device,
          .path = nullptr,
          .whole_shape = first(tensor.whole_shape),
          .origin = first(tensor.origin),
          .conjugated = 0,
          .store = nullptr,
          .symmetry = nullptr,
          .packed = nullptr,
          .sparse = nullptr};
}

void write_tensor(const Tensor& tensor, einfold_tensor* target) {
  write_sized(to_c(tensor), target, least_tensor_size, "einfold_tensor");
}

void write_descriptions(std::vector<Tensor> tensors, einfold_tensor* targets) {
  const std::vector<Tensor>& kept = thread_state().described = std::move(tensors);
  for (size_t i = 0; i < kept.size(); ++i) write_tensor(kept[i], element_at(targets, i));
}

}  // namespace einfold

const char* einfold_last_error() { return einfold::thread_state().error.c_str(); }

void einfold_last_budget(int64_t* needed, int64_t* available) {
  if (needed != nullptr) *needed = einfold::thread_state().needed;
  if (available != nullptr) *available = einfold::thread_state().available;
}

const char* einfold_last_report() {
  auto& state = einfold::thread_state();
  if (!state.report.outline && !state.report.summary) return nullptr;
  const einfold_status status = einfold::guard([&] {
    // An unchanged text keeps its address.
    if (std::string json = state.report.json(); json != state.report_json) state.report_json = json;
  });
  return status == EINFOLD_OK ? state.report_json.c_str() : nullptr;
}
