#include "gradient.h"

#include <nanobind/stl/vector.h>

#include "einfold/gradient.hpp"
#include "gil.h"
#include "tensors.h"

namespace einfold::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

// Keeps the memory of the cotangent, the value and the gradients in place.
class Borrowed {
 public:
  Borrowed(nb::handle cotangent, nb::handle value, const nb::list& gradients,
           std::vector<int> gradient_of) {
    for (const nb::handle gradient : gradients) tensors_.add(gradient, true);
    derivatives_ = {.gradients = tensors_.all(), .gradient_of = std::move(gradient_of)};
    derivatives_.cotangent = borrow(cotangent, false);
    derivatives_.value = borrow(value, true);
  }

  const Derivatives& derivatives() const { return derivatives_; }

 private:
  std::optional<Tensor> borrow(nb::handle source, bool is_output) {
    if (source.is_none()) return std::nullopt;
    tensors_.add(source, is_output);
    return tensors_.all().back();
  }

  Tensors tensors_;
  Derivatives derivatives_;
};

}  // namespace

void bind_gradient(nb::module_& module, bool (*interrupted)()) {
  const auto control_in = [interrupted](std::uintptr_t stream) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks hand out streams as integers.
    return RunControl{reinterpret_cast<void*>(stream), interrupted};
  };
  nb::class_<Borrowed>(module, "Derivatives")
      .def(nb::init<nb::handle, nb::handle, const nb::list&, std::vector<int>>(),
           "cotangent"_a.none(), "value"_a.none(), "gradients"_a, "gradient_of"_a);
  module.def("value_and_grad", [=](const Plan& plan, const Tensors& operands, const Borrowed& given,
                                   std::uintptr_t stream) {
    const WithoutGil unlocked;
    return value_and_grad(plan, operands.all(), given.derivatives(), control_in(stream));
  });
  module.def("differentiate",
             [=](const Subscripts& subscripts, const Options& options, const Tensors& operands,
                 const Borrowed& given, std::uintptr_t stream) {
               const WithoutGil unlocked;
               return value_and_grad(subscripts, operands.all(), given.derivatives(), options,
                                     control_in(stream));
             });
  module.def("estimate_gradients", [=](const Plan& plan, const std::vector<int>& gradient_of) {
    const WithoutGil unlocked;
    return estimate_gradients(plan, gradient_of, control_in(0));
  });
}

}  // namespace einfold::python
