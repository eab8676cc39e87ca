#include "contract/request.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/errors.h"
#include "contract/schedule/report.h"
#include "runtime/aliasing.h"
#include "runtime/packed.h"
#include "store/formats.h"

namespace einfold {
namespace {

// As in NumPy, an output in memory takes part in the promotion.
DType result_type(const std::vector<Tensor>& operands, const Tensor* out,
                  const Settings& settings) {
  std::vector<DType> dtypes;
  for (const Tensor& operand : operands) dtypes.push_back(operand.dtype);
  const bool typed_out = out != nullptr && !is_named_file(*out);
  if (typed_out) dtypes.push_back(out->dtype);
  const DType dtype = settings.dtype.value_or(promote(dtypes));
  for (int i = 0; i < count_of(operands); ++i) {
    check_cast(operands[i].dtype, dtype, concat("operand ", i), settings.casting);
  }
  if (typed_out) check_cast(dtype, out->dtype, "the result", settings.casting);
  return dtype;
}

Home home_of(const Tensor& tensor, const Term& term, int storage) {
  const std::vector<Index> strides = strides_of(tensor);
  Home home{location_of(tensor), tensor.dtype, storage, 0, term.label_strides(strides)};
  if (const Store* store = store_of(tensor)) {
    auto& chunks = home.store_chunks.emplace();
    for (size_t axis = 0; axis < std::min(store->chunks.size(), strides.size()); ++axis) {
      if (store->chunks[axis] > 1) chunks.emplace_back(strides[axis], store->chunks[axis]);
    }
  }
  const PackedData* packed = packed_data_of(tensor);
  if (packed == nullptr || term.labels.size() != term.axes.size()) return home;
  home.packing = {{}, packed->data.place != Place::host, packed->symmetry.exchanges_groups};
  for (const std::vector<int>& axes : packed->symmetry.groups) {
    Labels& labels = home.packing->groups.emplace_back().labels;
    for (const int axis : axes) labels.push_back(term.axes[axis]);
  }
  return home;
}

// Two datasets of one file are apart, and a hard link gives one dataset a second identity.
bool may_share_elements(const Store& first, const Store& second) {
  if (&first == &second) return true;
  if (first.identity == second.identity) return !first.identity.empty();
  const ArrayName one = split_array_name(first.identity);
  const ArrayName other = split_array_name(second.identity);
  return one.member == other.member && same_file(one.file, other.file);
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
  return is_named_file(operand) && operand.dtype == out.dtype && operand.shape == out.shape &&
         strides_of(operand) == strides_of(out) && same_file(operand.path, out.path) &&
         is_native_npy(operand.path);
}

// Searching for symmetry in a larger network would take longer than it is likely to save.
constexpr int most_symmetric_operands = 32;

bool is_same_tensor(const Tensor& first, const Tensor& second) {
  return first.data == second.data && first.backing == second.backing &&
         first.path == second.path && !is_description(first) && first.dtype == second.dtype &&
         location_of(first) == location_of(second) && first.shape == second.shape &&
         first.origin == second.origin && first.symmetry == second.symmetry &&
         (first.strides == second.strides || strides_of(first) == strides_of(second));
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

void check_update(const Job& job, const Tensor& result, const Settings& settings) {
  if (job.work_type == DType::boolean) {
    fail_type("alpha and beta need numbers, not bool. Give the output an integer type.");
  }
  if (settings.strip_exponent) {
    fail_value("--strip-exponent takes no alpha or beta. Apply them to its result.");
  }
  if (job.output.update == Update::added && is_named_file(result)) {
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

}  // namespace

void check_operand_layout(const Tensor& operand, int number) {
  const std::string owner = concat("operand ", number);
  if (sparse_of(operand) == nullptr) return check_layout(operand, owner);
  Tensor elements = operand;
  elements.dtype = DType::uint8;
  check_layout(elements, owner);
}

void check_operands(std::span<const Tensor> given, std::span<const Tensor> planned) {
  if (given.size() != planned.size()) {
    fail_value("the plan is for ", counted(count_of(planned), "operand"), ", not ", given.size(),
               ".");
  }
  const auto shape = [](const Tensor& tensor) -> const Shape& {
    return tensor.is_block() ? tensor.whole_shape : tensor.shape;
  };
  for (int i = 0; i < count_of(given); ++i) {
    if (shape(given[i]) != shape(planned[i])) {
      fail_value("operand ", i, " has shape ", format_shape(shape(given[i])),
                 ", but the plan is for ", format_shape(shape(planned[i])), ". Make another plan.");
    }
    check_data(given[i], concat("operand ", i));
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

std::vector<Overlap> find_overlaps(const std::vector<Tensor>& operands, const Tensor& out,
                                   bool files_in_place, bool is_run) {
  std::vector<Overlap> overlaps;
  if (packed_data_of(out) != nullptr || std::ranges::any_of(operands, packed_data_of)) {
    std::vector<Tensor> data;
    for (const Tensor& operand : operands) data.push_back(data_of(operand));
    overlaps = find_overlaps(data, data_of(out), false, is_run);
    for (Overlap& overlap : overlaps) overlap.same_origin = false;
    return overlaps;
  }
  const Store* out_store = store_of(out);
  const bool to_file = out.place == Place::file && out_store == nullptr;
  if (to_file && !files_in_place) return overlaps;
  const Reach out_span = byte_span(out);
  Aliases aliases(ByteRegion::of(out));
  for (int i = 0; i < count_of(operands); ++i) {
    const Tensor& operand = operands[i];
    const auto is_alias = [&] { return aliases.include(ByteRegion::of(operand)); };
    if (to_file) {
      if (can_be_rewritten(operand, out)) {
        overlaps.push_back({i, true});
      } else if (is_alias()) {
        return {};  // a new file leaves the old one to this operand
      }
    } else if (out_store != nullptr) {
      const Store* store = store_of(operand);
      if (store != nullptr ? may_share_elements(*store, *out_store) : is_alias())
        overlaps.push_back({i, false});
    } else if (location_of(operand) == location_of(out) && out.data != nullptr &&
               spans_overlap(operand.data, byte_span(operand), out.data, out_span)) {
      overlaps.push_back(
          {i, operand.data == out.data && size_of(operand.dtype) == size_of(out.dtype)});
    } else if (is_run && is_alias()) {
      overlaps.push_back({i, false});
    }
  }
  return overlaps;
}

std::vector<int> find_twins(const std::vector<Tensor>& operands) {
  std::vector<int> twins;
  for (int i = 1; i < count_of(operands) && count_of(operands) <= most_symmetric_operands; ++i) {
    int first = 0;
    while (first < i && !is_same_tensor(operands[first], operands[i])) ++first;
    if (first == i) continue;
    if (twins.empty()) {
      twins.resize(operands.size());
      std::iota(twins.begin(), twins.end(), 0);
    }
    twins[i] = first;
  }
  return twins;
}

std::vector<OperandSymmetry> symmetries_of(const std::vector<Tensor>& operands) {
  const std::vector<int> twins = find_twins(operands);
  const auto is_plain = [](const Tensor& operand) { return operand.symmetry.groups.empty(); };
  std::vector<OperandSymmetry> symmetries;
  if (count_of(operands) > most_symmetric_operands ||
      (twins.empty() && std::ranges::all_of(operands, is_plain)))
    return symmetries;
  for (int i = 0; i < count_of(operands); ++i) {
    const bool is_complex = kind_of(operands[i].dtype) == Kind::complex;
    symmetries.push_back({twins.empty() ? i : twins[i], is_complex,
                          is_complex && operands[i].conjugated, operands[i].symmetry});
  }
  return symmetries;
}

Symmetry symmetry_of_result(const Subscripts& subscripts, const std::vector<Tensor>& operands) {
  std::vector<Shape> shapes;
  for (const Tensor& operand : operands) shapes.push_back(whole_of(operand).shape);
  const Expression expression = make_expression(subscripts, shapes);
  const std::vector<OperandSymmetry> symmetries = symmetries_of(operands);
  if (symmetries.empty()) return {};
  std::vector<int> all(operands.size());
  std::iota(all.begin(), all.end(), 0);
  return Subnetwork(expression, symmetries, all, expression.output.labels)
      .symmetry_of(expression.output.axes);
}

PlanKey key_of(const Settings& settings, const Subscripts& subscripts) {
  PlanKey key(settings.key);
  key.add(subscripts.labels_are_characters, subscripts.output.has_value());
  key.add(subscripts.inputs);
  key.add(subscripts.path);
  if (subscripts.output) key.add(*subscripts.output);
  key.add(subscripts.names);
  key.add(subscripts.sliced);
  return key;
}

std::optional<Tree> given_tree(const Einsum& einsum, Job& job) {
  if (einsum.earlier != nullptr) {
    job.keeps_slices = einsum.earlier->job.keeps_slices;
    return einsum.earlier->tree;
  }
  if (einsum.subscripts.path.empty()) return std::nullopt;
  return tree_from_path(count_of(job.operands), einsum.subscripts.path);
}

Tensor make_result(const std::vector<Tensor>& operands, const Tensor* out, const Shape& shape,
                   DType dtype) {
  checked_volume(shape, size_of(dtype), "the result");
  Tensor result{.dtype = dtype, .shape = shape, .strides = c_order_strides(shape)};
  const std::optional<DeviceId> gpu = first_gpu(operands);
  if (out != nullptr && !is_named_file(*out)) {
    check_output(*out, shape, "the output");
    result.dtype = out->dtype;
    result.strides = strides_of(*out);
  }
  const DeviceId where = out != nullptr ? location_of(*out) : gpu.value_or(DeviceId{});
  result.place = where.place;
  result.device = where.ordinal;
  if (out != nullptr) result.backing = out->backing;
  if (out != nullptr && packed_data_of(*out) != nullptr) result.symmetry = out->symmetry;
  return result;
}

Request make_request(const Subscripts& subscripts, const std::vector<Tensor>& operands,
                     const Tensor* out, const Settings& settings, Update update, bool is_run) {
  std::vector<Shape> shapes;
  for (const Tensor& operand : operands) {
    check_operand_layout(operand, count_of(shapes));
    shapes.push_back(operand.shape);
  }
  Job job{.expression = make_expression(subscripts, shapes),
          .may_overwrite = settings.overwrite,
          .allow_tf32 = settings.allow_tf32};
  if (out != nullptr && !is_named_file(*out)) check_layout(*out, "the output");
  if (out != nullptr && out->conjugated) fail_value("only an operand may be marked as conjugated.");
  const DType dtype = result_type(operands, out, settings);
  job.work_type = accumulator_of(dtype);
  job.allow_tf32 = job.allow_tf32 || is_exact_in_tf32(job.expression, operands);
  // Tensor cores truncate as they add, which a result in float32 would show.
  job.keeps_operand_types = dtype != DType::float32 || job.allow_tf32;
  Tensor result = make_result(operands, out, job.expression.output_shape(), dtype);
  for (int i = 0; i < count_of(operands); ++i) {
    job.operands.push_back(home_of(operands[i], job.expression.inputs[i], i));
    job.operands.back().conjugated = operands[i].conjugated && kind_of(dtype) == Kind::complex &&
                                     kind_of(operands[i].dtype) == Kind::complex;
  }
  job.output = home_of(result, job.expression.output, job.output_storage());
  job.output.update = update;
  if (update != Update::plain) check_update(job, result, settings);
  if (out != nullptr) {
    Tensor placed = result;
    placed.data = out->data;
    placed.path = out->path;
    job.overlaps = find_overlaps(operands, placed, settings.overwrite, is_run);
  }
  if (settings.strip_exponent) check_strip_exponent(job, settings);
  if (std::ranges::count(job.expression.extents, 0) == 0) read_slices(subscripts, settings, job);
  // A range of slices lacks the symmetry of the whole sum. A stepwise run keeps its steps in a
  // form that has none.
  if (!job.slice_range && !settings.strip_exponent) job.symmetries = symmetries_of(operands);
  return {std::move(job), std::move(result)};
}

}  // namespace einfold
