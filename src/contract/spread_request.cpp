#include "contract/spread_request.h"

#include "base/errors.h"
#include "path/structure.h"
#include "runtime/forecast.h"
#include "runtime/packed.h"

namespace einfold {
namespace {

std::string tensor_line(const Tensor& tensor, std::string_view owner, bool is_output) {
  if (const PackedData* packed = packed_data_of(tensor)) {
    return concat(tensor_line(packed->data, owner, is_output), ", packed by ",
                  shown(packed->symmetry), tensor.conjugated ? ", conjugated" : "");
  }
  if (is_named_file(tensor) && is_output) return concat(owner, " in the file ", tensor.path);
  const std::string_view form = is_named_file(tensor) ? " in a file" : "";
  return concat(owner, " of ", name_of(tensor.dtype), " with shape ",
                format_shape(whole_of(tensor).shape), tensor.is_block() ? " in blocks" : form,
                tensor.conjugated ? ", conjugated" : "");
}

std::string terms_text(const std::vector<Subscripts::Term>& terms, bool as_characters) {
  std::vector<std::string> texts;
  for (const Subscripts::Term& term : terms) {
    std::string& text = texts.emplace_back();
    for (const Index label : term) {
      const std::string name = as_characters ? encode_utf8(label) : concat("(", label, ")");
      text += label == Subscripts::ellipsis ? "..." : name;
    }
  }
  return join(texts, ",");
}

// All that must be the same on every rank, a line for each.
std::string call_text(const Call& call, const Einsum& einsum) {
  const Settings& settings = call.settings();
  const Subscripts& subscripts = einsum.subscripts;
  const bool as_characters = subscripts.labels_are_characters;
  std::vector<std::string> lines{
      concat("einsum of ", counted(count_of(einsum.operands), "operand")),
      concat("the subscripts ", terms_text(subscripts.inputs, as_characters),
             subscripts.output ? "->" + terms_text({*subscripts.output}, as_characters) : "")};
  for (const Tensor& operand : einsum.operands) {
    lines.push_back(tensor_line(operand, concat("operand ", lines.size() - 2), false));
  }
  const Span slices = settings.slices.value_or(Span{0, size_limit});
  lines.insert(lines.end(),
               {einsum.out == nullptr ? "no output" : tensor_line(*einsum.out, "an output", true),
                concat("the path '", terms_text(subscripts.path, false), "'"),
                concat("the sliced labels '", join(subscripts.sliced, " "), "'"),
                concat("--dtype ", settings.dtype ? name_of(*settings.dtype) : "unset"),
                concat("--precision ", settings.allow_tf32 ? "tf32" : "full"),
                concat("--slices ", slices.begin, ":", settings.slices ? concat(slices.end) : ""),
                concat("--max-intermediate ",
                       format_number(settings.search.max_intermediate.value_or(0), 17)),
                concat("--checkpoint '", settings.checkpoint, "'"),
                concat("--ranks ", settings.forecast_ranks),
                settings.strip_exponent ? "--strip-exponent" : "no --strip-exponent",
                settings.trace_path.empty() ? "no --trace" : "--trace",
                std::array{"no alpha or beta", "an alpha", "a beta"}.at(
                    static_cast<size_t>(update_of(call.control())))});
  return join(lines, "\n");
}

// The block as a box over labels. A repeated label gets the intersection of its axes' ranges.
Box in_labels(const Box& block, const Term& term) {
  Box box = Box::whole(Shape(term.labels.size() + 1, size_limit));
  box.extents[0] = block.empty() ? 0 : 1;
  for (int axis = 0; axis < count_of(term.axes); ++axis) {
    if (term.axes[axis] == no_label) continue;
    Box slab = box;
    const auto at = 1 + (std::ranges::find(term.labels, term.axes[axis]) - term.labels.begin());
    slab.origin[at] = block.origin[axis];
    slab.extents[at] = block.extents[axis];
    box = box.intersect(slab);
  }
  return box;
}

// None unless all ranks know the same. Blocks are one tensor if they are one on every rank, but a
// block cannot show the symmetry that is promised for the whole.
std::vector<OperandSymmetry> shared_symmetries(Group& group, std::vector<Tensor> operands,
                                               const Job& job, const Settings& settings) {
  if (job.slice_range || settings.strip_exponent || count_of(operands) > most_weighed_operands)
    return {};
  for (Tensor& operand : operands) {
    if (operand.is_block()) operand.symmetry = {};
  }
  std::vector<OperandSymmetry> symmetries = symmetries_of(operands);
  std::string text;
  for (const OperandSymmetry& each : symmetries) text += concat(each.twin, shown(each.declared));
  const std::vector<std::string> all = group.gather_text(text);
  if (std::ranges::count(all, text) < std::ssize(all)) symmetries.clear();
  return symmetries;
}

class BlockGatherer {
 public:
  BlockGatherer(Group& group, const Settings& settings, SpreadJob& job)
      : group_(group), settings_(settings), job_(job) {}

  // Also sets the strides and offset of `home` to describe this rank's block.
  Distribution distribution(const Tensor& tensor, const Term& term, std::string_view owner,
                            Home& home) const {
    Distribution found{term.labels, tensor.dtype,
                       is_named_file(tensor) ? Layout::shared : Layout::copies};
    found.labels.insert(found.labels.begin(), job_.unit_label());
    std::vector<Box> blocks;
    if (settings_.forecast_ranks > 0) {
      if (!is_forecast_in_blocks(tensor, owner)) return found;
      for (int rank = 0; rank < settings_.forecast_ranks; ++rank) {
        blocks.push_back(default_block(tensor.shape, rank, settings_.forecast_ranks));
      }
    } else if (tensor.is_block()) {
      if (is_named_file(tensor) || store_of(tensor) != nullptr || sparse_of(tensor) != nullptr)
        fail_value(owner, " is sparse, a file or a store, and so cannot be a block.");
      blocks = gather_blocks(group_, tensor.whole_shape, {tensor.origin, tensor.shape}, owner);
    } else {
      return found;
    }
    found.layout = Layout::blocks;
    for (const Box& block : blocks) found.blocks.push_back(in_labels(block, term));
    if (!tensor.is_block()) return found;
    const std::vector<Index> strides = strides_of(tensor);
    const Box& own = found.blocks[group_.rank()];
    home.strides = term.label_strides(strides);
    for (int axis = 0; axis < count_of(term.axes) && !own.empty(); ++axis) {
      if (term.axes[axis] == no_label) continue;
      const auto at = std::ranges::find(found.labels, term.axes[axis]) - found.labels.begin();
      home.offset += (own.origin[at] - tensor.origin[axis]) * strides[axis] * size_of(tensor.dtype);
    }
    return found;
  }

  // The result takes the slabs of the largest operand cut about evenly along an output label.
  Box result_block(const Shape& shape) const {
    const Term& output = job_.job.expression.output;
    Box block = default_block(shape, group_.rank(), group_.size());
    Index largest = 0;
    for (const Distribution& operand : job_.operands) {
      const std::optional<Cut> cut = operand.as_cut(job_.extents());
      const Index elements = project(Box::whole(job_.extents()), operand.labels).volume();
      if (!cut || !has(output.labels, cut->label) || elements <= largest ||
          cut->widest_way() > 2 * ceil_div(cut->edges.back(), cut->ways())) {
        continue;
      }
      largest = elements;
      const auto axis = std::ranges::find(output.axes, cut->label) - output.axes.begin();
      block = Box::whole(shape);
      block.origin[axis] = cut->edges[group_.rank()];
      block.extents[axis] = cut->edges[group_.rank() + 1] - block.origin[axis];
    }
    return block;
  }

 private:
  Group& group_;
  const Settings& settings_;
  SpreadJob& job_;
};

}  // namespace

SpreadJob gather_request(Group& group, const Call& call, const Einsum& einsum, Tensor& result) {
  const Settings& settings = call.settings();
  std::vector<Tensor> wholes;
  for (const Tensor& operand : einsum.operands) {
    check_operand_layout(operand, count_of(wholes));
    wholes.push_back(whole_of(operand));
  }
  const Tensor* out = einsum.out;
  if (out != nullptr && out->is_block()) check_output(*out, out->shape, "the output");
  group.require_same("their calls", call_text(call, einsum));

  const Tensor whole_out = out == nullptr ? Tensor{} : whole_of(*out);
  Request whole = make_request(einsum.subscripts, wholes, out == nullptr ? nullptr : &whole_out,
                               settings, update_of(call.control()));
  whole.job.symmetries = shared_symmetries(group, einsum.operands, whole.job, settings);
  SpreadJob spread{std::move(whole.job), {}, {}, false, false, false, 1, {}};
  Job& job = spread.job;
  const BlockGatherer gatherer(group, settings, spread);
  for (int i = 0; i < count_of(wholes); ++i) {
    spread.operands.push_back(gatherer.distribution(einsum.operands[i], job.expression.inputs[i],
                                                    concat("operand ", i), job.operands[i]));
  }

  result = std::move(whole.result);
  const bool has_blocks = std::ranges::any_of(einsum.operands, &Tensor::is_block);
  if (out != nullptr ? out->is_block() : has_blocks && !result.shape.empty()) {
    const Box block =
        out != nullptr ? Box{out->origin, out->shape} : gatherer.result_block(result.shape);
    result.whole_shape = std::exchange(result.shape, block.extents);
    result.origin = block.origin;
    result.strides = out != nullptr ? strides_of(*out) : c_order_strides(result.shape);
  }
  spread.output = gatherer.distribution(result, job.expression.output, "the output", job.output);

  job.overlaps.clear();
  // The result is made in scratch, and goes to its store last. A packed one is made in place.
  if (packed_data_of(result) == nullptr) job.output.store_chunks.reset();
  const bool overlaps =
      out != nullptr && !find_overlaps(einsum.operands, *out, false, einsum.is_run).empty();
  spread.output_waits =
      group.largest(overlaps ? 1 : 0) == 1 || update_of(call.control()) != Update::plain;
  spread.strips_exponent = settings.strip_exponent;
  spread.output_waits = spread.output_waits || settings.strip_exponent;
  spread.durable = !settings.checkpoint.empty() && std::ranges::count(spread.extents(), 0) == 0;

  if (group.least(std::ranges::all_of(einsum.operands, is_on_gpu) && is_on_gpu(result) ? 1 : 0) ==
      1) {
    for (Distribution& operand : spread.operands) operand.on_gpu = true;
    spread.output.on_gpu = true;
  }
  return spread;
}

}  // namespace einfold
