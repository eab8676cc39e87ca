#include "contract/request.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "contract/schedule/tiling.h"
#include "store/formats.h"

namespace einfold {
namespace {

constexpr std::array casting_names{"no", "equiv", "safe", "same_kind", "unsafe"};

// As in NumPy, an output in memory takes part in the promotion.
DType result_type(const std::vector<Tensor>& operands, const Tensor* out,
                  const Settings& settings) {
  std::vector<DType> dtypes;
  for (const Tensor& operand : operands) dtypes.push_back(operand.dtype);
  const bool typed_out = out != nullptr && out->place != Place::file;
  if (typed_out) dtypes.push_back(out->dtype);
  const DType dtype = settings.dtype.value_or(promote(dtypes));
  for (int i = 0; i < count_of(operands); ++i) {
    check_cast(operands[i].dtype, dtype, concat("operand ", i), settings.casting);
  }
  if (typed_out) check_cast(dtype, out->dtype, "the result", settings.casting);
  return dtype;
}

Tensor make_result(const std::vector<Tensor>& operands, const Tensor* out, const Shape& shape,
                   DType dtype) {
  checked_volume(shape, size_of(dtype), "the result");
  Tensor result{.dtype = dtype, .shape = shape, .strides = c_order_strides(shape)};
  const auto on_gpu = [](const Tensor& tensor) { return tensor.place >= Place::cuda; };
  const auto first_on_gpu = std::ranges::find_if(operands, on_gpu);
  if (out != nullptr && out->place != Place::file) {
    check_output(*out, shape, "the output");
    result.dtype = out->dtype;
    result.strides = strides_of(*out);
  }
  if (out != nullptr || first_on_gpu != operands.end()) {
    const DeviceId where = location_of(out != nullptr ? *out : *first_on_gpu);
    result.place = where.place;
    result.device = where.ordinal;
  }
  return result;
}

Home home_of(const Tensor& tensor, const Term& term, int storage) {
  return {location_of(tensor), tensor.dtype, storage, 0, term.label_strides(strides_of(tensor))};
}

// TF32 holds every 16-bit float, so one product of such operands loses nothing on tensor cores. A
// label that is summed beforehand would give a factor with more bits.
bool is_exact_in_tf32(const Expression& expression, const std::vector<Tensor>& operands) {
  const auto is_exact = [&](size_t i) {
    const auto outlives = [&](Label label) {
      return has(expression.inputs[1 - i].labels, label) || has(expression.output.labels, label);
    };
    return accumulator_of(operands[i].dtype) != operands[i].dtype &&
           std::ranges::all_of(expression.inputs[i].labels, outlives);
  };
  return operands.size() == 2 && is_exact(0) && is_exact(1);
}

bool can_be_rewritten(const Tensor& operand, const Tensor& out) {
  return operand.dtype == out.dtype && operand.shape == out.shape &&
         strides_of(operand) == strides_of(out) && same_file(operand.path, out.path) &&
         is_native_npy(operand.path);
}

void check_strip_exponent(const Job& job, const Settings& settings) {
  for (const DType dtype : {job.work_type, job.output.dtype}) {
    if (kind_of(dtype) >= Kind::real) continue;
    fail_type("--strip-exponent needs floating point, not ", name_of(dtype),
              ". Use --dtype float64.");
  }
  if (!settings.checkpoint.empty()) {
    fail_value(
        "--strip-exponent cannot be used with --checkpoint. Run ranges of --slices instead.");
  }
  if (!job.overlaps.empty()) {
    fail_value("with --strip-exponent, the output must not overlap an operand.");
  }
}

void check_update(const Job& job, const Settings& settings) {
  if (job.work_type == DType::boolean) {
    fail_type("alpha and beta need numbers, not bool. Give the output an integer type.");
  }
  if (settings.strip_exponent) {
    fail_value("--strip-exponent takes no alpha or beta. Apply them to its result.");
  }
  if (job.output.update == Update::added && job.output.is_file()) {
    fail_value(
        "beta must be 0 for an output that is a file, since that is written anew. To add to "
        "a file, map it into memory.");
  }
}

void read_slices(const Subscripts& subscripts, const Settings& settings, Job& job) {
  job.given_slices = given_slices(subscripts, job.expression);
  job.keeps_slices = !job.given_slices.empty() || settings.search.max_intermediate;
  if (!settings.slices) return;
  const Tiling loops = slice_loops(job.expression, job.given_slices);
  if (loops.iterations() >= static_cast<double>(size_limit)) {
    fail_value("--slices cannot number ", format_number(loops.iterations()),
               " slices; the limit is 2^61.");
  }
  const Index count = loops.unit_count() * loops.unit_length();
  Span slices = *settings.slices;
  if (slices.end == size_limit) slices.end = std::max(count, slices.begin);
  if (slices.end > count) {
    fail_value("--slices is ", slices.begin, ":", slices.end, ", but the plan has ",
               counted(count, "slice"), ".",
               job.given_slices.empty()
                   ? "\n  Make a plan with --max-intermediate, and run ranges of that plan."
                   : "");
  }
  job.slice_range = {slices, loops.unit_count(), loops.unit_length()};
}

// Searches for two indices with one offset, from the longest stride down. The layout of a slice or
// a transposition leaves it one choice at each axis.
class SelfOverlap {
 public:
  explicit SelfOverlap(const Tensor& tensor) {
    for (int axis = 0; axis < count_of(tensor.strides); ++axis) {
      if (tensor.shape[axis] < 2) continue;
      axes_.emplace_back(std::abs(tensor.strides[axis]), tensor.shape[axis] - 1);
      reach_ += axes_.back().first * axes_.back().second;
    }
    std::ranges::sort(axes_, std::greater{});
  }

  // Also true if the search is too long to finish.
  bool is_possible() { return can_cancel(0, 0, reach_, false); }

 private:
  bool can_cancel(size_t axis, Index offset, Index reach, bool has_moved) {
    if (axis == axes_.size()) return has_moved && offset == 0;
    const auto [stride, most] = axes_[axis];
    reach -= stride * most;
    const Index first = has_moved ? std::max(-most, (-reach - offset) / stride) : 0;
    for (Index step = first; step <= std::min(most, (reach - offset) / stride); ++step) {
      if (--patience_ < 0) return true;
      if (can_cancel(axis + 1, offset + (step * stride), reach, has_moved || step != 0))
        return true;
    }
    return false;
  }

  std::vector<std::pair<Index, Index>> axes_;  // a stride, and the last index
  Index reach_ = 0;
  int patience_ = 1 << 22;
};

}  // namespace

DeviceId location_of(const Tensor& tensor) {
  return {tensor.place, tensor.place >= Place::cuda ? tensor.device : 0};
}

std::vector<Index> strides_of(const Tensor& tensor) {
  return tensor.strides.empty() ? c_order_strides(tensor.shape) : tensor.strides;
}

bool is_description(const Tensor& tensor) {
  if (tensor.place == Place::file) return tensor.path.empty();
  return tensor.data == nullptr && std::ranges::count(tensor.shape, 0) == 0;
}

void check_layout(const Tensor& tensor, std::string_view owner) {
  if (tensor.place > Place::hip || tensor.device < 0) fail_value(owner, " is in an unknown place.");
  checked_volume(tensor.shape, size_of(tensor.dtype), owner);
  if (tensor.strides.empty()) return;
  if (tensor.strides.size() != tensor.shape.size()) {
    fail_value(owner, " has shape ", format_shape(tensor.shape), ", but strides ",
               format_shape(tensor.strides), ".");
  }
  double span = 0;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.shape[axis] == 1) continue;
    span += std::abs(static_cast<double>(tensor.strides[axis])) *
            static_cast<double>(tensor.shape[axis]);
  }
  if (span * static_cast<double>(size_of(tensor.dtype)) > 2 * static_cast<double>(size_limit)) {
    fail_value("the strides ", format_shape(tensor.strides), " of ", owner,
               " span over 2^62 bytes.");
  }
}

void check_cast(DType from, DType to, std::string_view what, Casting casting) {
  if (can_cast(from, to, casting)) return;
  fail_type("cannot cast ", what, " from ", name_of(from), " to ", name_of(to),
            " under the casting rule '", casting_names.at(static_cast<size_t>(casting)),
            "'. To allow it, use the rule '",
            can_cast(from, to, Casting::same_kind) ? "same_kind" : "unsafe", "'.");
}

Index alignment_of(const Tensor& tensor) {
  const bool by_parts = tensor.place == Place::host && kind_of(tensor.dtype) == Kind::complex;
  return size_of(tensor.dtype) / (by_parts ? 2 : 1);
}

void check_data(const Tensor& tensor, std::string_view owner) {
  const Index alignment = alignment_of(tensor);
  const bool is_aligned = reinterpret_cast<Index>(tensor.data) % alignment == 0;
  if (is_description(tensor) || (!is_aligned && byte_span(tensor).high > 0)) {
    reject_address(tensor.data, alignment, owner);
  }
}

void reject_address(const void* data, Index alignment, std::string_view owner) {
  if (data == nullptr) fail_value(owner, " has no data.");
  fail_value("the address of ", owner, " is not a multiple of ", alignment,
             ", as its type requires. Pass an aligned copy.");
}

void check_output(const Tensor& out, const Shape& shape, std::string_view owner) {
  check_layout(out, owner);
  if (out.shape != shape) {
    fail_value(owner, " has shape ", format_shape(out.shape), ", but the result has shape ",
               format_shape(shape), ".");
  }
  if (std::ranges::count(shape, 0) > 0) return;
  for (int axis = 0; axis < count_of(out.strides); ++axis) {
    if (out.strides[axis] == 0 && shape[axis] > 1) {
      fail_value(owner, " has stride 0 in dimension ", axis, ", so its elements share memory.");
    }
  }
  if (SelfOverlap(out).is_possible()) {
    fail_value(owner, " has shape ", format_shape(shape), " and strides ",
               format_shape(out.strides),
               ", so its elements may share memory. Give each one a place of its own.");
  }
}

void check_factors(const RunControl& control, DType work_type) {
  const Kind kind = kind_of(work_type);
  for (const auto& [name, factor] : {std::pair("alpha", control.alpha), {"beta", control.beta}}) {
    const bool is_whole = factor.real == std::trunc(factor.real) && std::abs(factor.real) <= 0x1p53;
    if (kind == Kind::complex || (factor.imag == 0 && (kind == Kind::real || is_whole))) continue;
    fail_type(name, " must be ", kind == Kind::real ? "real" : "a whole number up to 2^53",
              " for a contraction in ", name_of(work_type), ". Give the output a wider type.");
  }
}

Reach byte_span(const Tensor& tensor) {
  // Unsigned, since this also sees tensors that have not been checked yet.
  auto dense = static_cast<std::uint64_t>(size_of(tensor.dtype));
  const std::uint64_t size = dense;
  std::uint64_t below = 0;
  std::uint64_t above = size;
  for (int axis = count_of(tensor.shape) - 1; axis >= 0; --axis) {
    const std::uint64_t extent = tensor.shape[axis];
    if (extent == 0) return {};
    const bool given = axis < count_of(tensor.strides);
    (given && tensor.strides[axis] < 0 ? below : above) +=
        (extent - 1) * (given ? tensor.strides[axis] * size : dense);
    dense *= extent;
  }
  return {static_cast<Index>(below), static_cast<Index>(above)};
}

std::vector<Overlap> find_overlaps(const std::vector<Tensor>& operands, const Tensor& out,
                                   bool files_in_place) {
  std::vector<Overlap> overlaps;
  const Reach out_span = byte_span(out);
  for (int i = 0; i < count_of(operands); ++i) {
    const Tensor& operand = operands[i];
    if (location_of(operand) != location_of(out)) continue;
    if (out.place == Place::file) {
      if (files_in_place && can_be_rewritten(operand, out)) overlaps.push_back({i, true});
    } else if (out.data != nullptr &&
               spans_overlap(operand.data, byte_span(operand), out.data, out_span)) {
      overlaps.push_back(
          {i, operand.data == out.data && size_of(operand.dtype) == size_of(out.dtype)});
    }
  }
  return overlaps;
}

Request make_request(const Subscripts& subscripts, const std::vector<Tensor>& operands,
                     const Tensor* out, const Settings& settings, Update update) {
  std::vector<Shape> shapes;
  for (const Tensor& operand : operands) {
    check_layout(operand, concat("operand ", shapes.size()));
    shapes.push_back(operand.shape);
  }
  Job job{.expression = make_expression(subscripts, shapes),
          .may_overwrite = settings.overwrite,
          .allow_tf32 = settings.allow_tf32};
  if (out != nullptr && out->place != Place::file) check_layout(*out, "the output");
  if (out != nullptr && out->conjugated) fail_value("only an operand may be marked as conjugated.");
  const DType dtype = result_type(operands, out, settings);
  job.work_type = accumulator_of(dtype);
  job.allow_tf32 = job.allow_tf32 || is_exact_in_tf32(job.expression, operands);
  Tensor result = make_result(operands, out, job.expression.output_shape(), dtype);
  for (int i = 0; i < count_of(operands); ++i) {
    job.operands.push_back(home_of(operands[i], job.expression.inputs[i], i));
    job.operands.back().conjugated = operands[i].conjugated && kind_of(dtype) == Kind::complex &&
                                     kind_of(operands[i].dtype) == Kind::complex;
  }
  job.output = home_of(result, job.expression.output, job.output_storage());
  job.output.update = update;
  if (update != Update::plain) check_update(job, settings);
  if (out != nullptr) {
    Tensor placed = result;
    placed.data = out->data;
    placed.path = out->path;
    job.overlaps = find_overlaps(operands, placed, settings.overwrite);
  }
  if (settings.strip_exponent) check_strip_exponent(job, settings);
  if (std::ranges::count(job.expression.extents, 0) == 0) read_slices(subscripts, settings, job);
  return {std::move(job), std::move(result)};
}

}  // namespace einfold
