// The C ABI of arrays, over the C++ interface.
#include "api/c_bridge.h"
#include "array/functions.h"
#include "einfold/array.h"
#include "runtime/tensors.h"

// NOLINTNEXTLINE(readability-identifier-naming): the name is C's.
struct einfold_array {
  einfold::Array array;
  einfold::Tensor description{.dtype = array.dtype(), .shape = array.shape()};
};

namespace einfold {
namespace {

template <class Work>
einfold_status on_arrays(const einfold_context* context, const einfold_control* control,
                         const Work& work) {
  return guard(context, [&] {
    const RunControl given = from_c(control);
    if (given.stream != nullptr || given.scales())
      fail_value("a call on arrays takes no stream, alpha or beta. Leave them NULL.");
    const arrays::Scope scope(options_of(context), given.should_stop);
    work();
  });
}

template <class Make>
einfold_status make_array(const einfold_context* context, const einfold_control* control,
                          einfold_array** result, const Make& make) {
  if (result != nullptr) *result = nullptr;
  return on_arrays(context, control, [&] {
    required(result, "result");
    *result = new einfold_array{make()};
  });
}

std::vector<Array> arrays_from_c(const einfold_array* const* operands, size_t count) {
  std::vector<Array> all;
  for (size_t i = 0; i < count; ++i)
    all.push_back(required(required(operands, "operands")[i], "operands[i]")->array);
  return all;
}

void keep_array_report() {
  if (std::optional<Report> report = arrays::take_report()) last_report() = std::move(*report);
}

bool names_a_file(const Tensor& tensor, const einfold_tensor& given) {
  return tensor.place == Place::file && store_of(tensor) == nullptr &&
         sparse_of(tensor) == nullptr && given.path != nullptr;
}

}  // namespace
}  // namespace einfold

einfold_status einfold_array_create(const einfold_context* context, const einfold_tensor* source,
                                    einfold_array** array) {
  using namespace einfold;
  return make_array(context, nullptr, array, [&] {
    Tensor tensor = from_c(*required(source, "source"), false);
    const bool conjugates = std::exchange(tensor.conjugated, false);
    const Array copy =
        names_a_file(tensor, *source) ? arrays::load(source->path) : arrays::from_tensor(tensor);
    return conjugates && kind_of(copy.dtype()) == Kind::complex ? arrays::apply("conjugate", {copy})
                                                                : copy;
  });
}

einfold_status einfold_array_describe(const einfold_array* array, einfold_tensor* description) {
  using namespace einfold;
  return guard([&] {
    write_tensor(required(array, "array")->description, required(description, "description"));
  });
}

einfold_status einfold_array_read(const einfold_context* context, const einfold_array* array,
                                  const einfold_tensor* target, const einfold_control* control) {
  using namespace einfold;
  return on_arrays(context, control, [&] {
    const Array& source = required(array, "array")->array;
    const Tensor tensor = from_c(*required(target, "target"), true);
    names_a_file(tensor, *target) ? arrays::save(target->path, source) : source.read(tensor);
    keep_array_report();
  });
}

einfold_status einfold_array_apply(const einfold_context* context, const char* function,
                                   size_t operand_count, const einfold_array* const* operands,
                                   einfold_array** result) {
  using namespace einfold;
  return make_array(context, nullptr, result, [&] {
    return arrays::apply(required(function, "function"), arrays_from_c(operands, operand_count));
  });
}

einfold_status einfold_array_reduce(const einfold_context* context, const char* reduction,
                                    const einfold_array* array, size_t axis_count,
                                    const int32_t* axes, einfold_array** result) {
  using namespace einfold;
  return make_array(context, nullptr, result, [&] {
    arrays::Over over{.keep_axes = axes != nullptr};
    if (axes != nullptr) over.axes.emplace(axes, axes + axis_count);
    return arrays::reduce(arrays::find_reduction(required(reduction, "reduction")),
                          required(array, "array")->array, over);
  });
}

einfold_status einfold_array_einsum(const einfold_context* context, const char* subscripts,
                                    size_t operand_count, const einfold_array* const* operands,
                                    const einfold_control* control, einfold_array** result) {
  using namespace einfold;
  return make_array(context, control, result, [&] {
    Array product =
        arrays::einsum(required(subscripts, "subscripts"), arrays_from_c(operands, operand_count));
    keep_array_report();
    return product;
  });
}

void einfold_array_destroy(einfold_array* array) { delete array; }
