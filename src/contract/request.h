// A caller's tensors and options -> the Job that the planner sees, with all of it checked.
#pragma once

#include "contract/schedule/job.h"
#include "einfold/einfold.hpp"
#include "machine/settings.h"

namespace einfold {

DeviceId location_of(const Tensor& tensor);
std::vector<Index> strides_of(const Tensor& tensor);

// Whether it only describes a tensor: it has elements, but neither data nor a path.
bool is_description(const Tensor& tensor);

// Throws unless the strides match the shape, and everything is within the limits.
void check_layout(const Tensor& tensor, std::string_view owner);

// A GPU loads a complex number whole, and the host its parts.
Index alignment_of(const Tensor& tensor);

// Throws unless it has a path, or data that are aligned, or no elements.
void check_data(const Tensor& tensor, std::string_view owner);
[[noreturn]] void reject_address(const void* data, Index alignment, std::string_view owner);

void check_cast(DType from, DType to, std::string_view what, Casting casting);

// Throws unless a result of this shape can be written to it.
void check_output(const Tensor& out, const Shape& shape, std::string_view owner);

// The bytes that a tensor spans, relative to its data. Empty if it has no elements.
Reach byte_span(const Tensor& tensor);

inline bool spans_overlap(const void* first, const Reach& first_span, const void* second,
                          const Reach& second_span) {
  const auto distance = static_cast<Index>(reinterpret_cast<std::uintptr_t>(second) -
                                           reinterpret_cast<std::uintptr_t>(first));
  return first_span.low < first_span.high && second_span.low < second_span.high &&
         first_span.low < distance + second_span.high &&
         distance + second_span.low < first_span.high;
}

// A file overlaps the output only if it may be overwritten, and its header would stay as it is.
std::vector<Overlap> find_overlaps(const std::vector<Tensor>& operands, const Tensor& out,
                                   bool files_in_place);

struct Request {
  Job job;
  Tensor result;  // complete but for its data and its path
};

Request make_request(const Subscripts& subscripts, const std::vector<Tensor>& operands,
                     const Tensor* out, const Settings& settings, Update update = Update::plain);

inline Update update_of(const RunControl& control) {
  if (control.beta.real != 0 || control.beta.imag != 0) return Update::added;
  return control.scales() ? Update::scaled : Update::plain;
}

// Throws unless alpha and beta are numbers of the type in which the job works.
void check_factors(const RunControl& control, DType work_type);

}  // namespace einfold
