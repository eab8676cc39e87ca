// The base of einfold.numpy.ndarray. An operation on a few elements takes less time than a call of
// a Python function, so the common ones go from the interpreter straight to the core. Each is tried
// only on plain operands: arrays of einfold.numpy, and the numbers of Python and NumPy.
#pragma once

#include <optional>

#include "arrays.h"
#include "gil.h"

namespace einfold::python {

// Enters the options in force, and keeps the GIL unless the work turns out not to be brief.
class BriefCall {
 public:
  BriefCall();
  BriefCall(const BriefCall&) = delete;
  BriefCall& operator=(const BriefCall&) = delete;
  ~BriefCall();

  bool has_waited() const { return unlocked_.has_value(); }
  static void release_innermost();

 private:
  arrays::Scope scope_;
  BriefCall* outer_;
  std::optional<WithoutGil> unlocked_;
};

template <class Work>
auto briefly(const Work& work) {
  const BriefCall call;
  return work();
}

// Null unless the object is exactly an ndarray.
const Array* plain_array(nanobind::handle object);
std::optional<Array> plain_operand(nanobind::handle object);
std::optional<DType> plain_dtype(nanobind::handle object);

nanobind::object new_ndarray(Array array, bool is_result);

// Brings einfold.last_report() up to date, once a value has been computed.
void note_cost(bool has_waited);

void bind_array_object(nanobind::module_& module);
void bind_array_shortcuts(nanobind::module_& module);

}  // namespace einfold::python
