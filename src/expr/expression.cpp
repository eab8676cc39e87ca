#include "expr/expression.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/errors.h"
#include "expr/limits.h"

namespace einfold {
namespace {

// Ellipses are spelled out as labels below any of the caller's, counted from the last dimension.
constexpr Index broadcast_label(Index from_right) { return Subscripts::ellipsis + 1 + from_right; }
constexpr bool is_broadcast(Index label) { return label <= broadcast_label(max_dimensions); }

std::string label_name(const Subscripts& subscripts, Index label) {
  if (is_broadcast(label)) return concat("...[-", label - Subscripts::ellipsis, "]");
  if (label >= 0 && label < count_of(subscripts.names)) return subscripts.names[label];
  return subscripts.labels_are_characters ? encode_utf8(label) : std::to_string(label);
}

bool has_ellipsis(const Subscripts::Term& term, std::string_view owner) {
  const auto count = std::ranges::count(term, Subscripts::ellipsis);
  if (count > 1) fail_value("the subscripts of ", owner, " have more than one ellipsis '...'.");
  return count == 1;
}

Subscripts::Term spell_out(const Subscripts::Term& term, int broadcast_rank) {
  Subscripts::Term spelled;
  for (const Index label : term) {
    if (label != Subscripts::ellipsis) {
      if (is_broadcast(label)) fail_value("the label ", label, " is out of range.");
      spelled.push_back(label);
      continue;
    }
    for (int i = broadcast_rank - 1; i >= 0; --i) spelled.push_back(broadcast_label(i));
  }
  return spelled;
}

void check_result_rank(const Subscripts::Term& output) {
  if (count_of(output) <= max_dimensions) return;
  fail_value("the result would have ", output.size(), " dimensions; the limit is ", max_dimensions,
             ".");
}

// Any character beyond ASCII is a valid label, and opt_einsum uses them all. So a typeset arrow or
// dash is pointed out only after the subscripts have failed for another reason.
std::string note_on_lookalikes(const Subscripts& subscripts) {
  constexpr std::array<std::pair<std::u32string_view, std::string_view>, 6> lookalikes{{
      {U"\u00A0\u2009\u200B\u202F\u3000\uFEFF", "a no-break or invisible space: remove it"},
      {U"\u2192\u21D2\u27F6", "a typeset arrow: type '->'"},
      {U"\u2013\u2014\u2212", "a dash: type '-'"},
      {U"\u2026", "a typeset ellipsis: type '...'"},
      {U"\uFF0C", "a wide comma: type ','"},
      {U"\u2018\u2019\u201C\u201D", "curly quotes: use straight ones"},
  }};
  if (!subscripts.labels_are_characters) return "";
  for (const auto& [characters, advice] : lookalikes) {
    const auto is_in = [&codes = characters](const Subscripts::Term& term) {
      return std::ranges::find_first_of(term, codes) != term.end();
    };
    if (std::ranges::any_of(subscripts.inputs, is_in) ||
        (subscripts.output && is_in(*subscripts.output))) {
      return concat("\n  Every character beyond ASCII is a label, and these have ", advice, ".");
    }
  }
  return "";
}

struct LabelUse {
  Index extent = 1;
  int operand = 0;  // where that extent was seen
  int occurrences = 0;
  Label number = no_label;
};

class Builder {
 public:
  explicit Builder(const Subscripts& subscripts) : subscripts_(subscripts) {}

  Expression build(std::span<const Shape> shapes) {
    if (subscripts_.inputs.size() != shapes.size()) {
      fail_value("the subscripts describe ", counted(count_of(subscripts_.inputs), "operand"),
                 ", but ", shapes.size(), shapes.size() == 1 ? " was" : " were", " given.");
    }
    std::vector<Subscripts::Term> terms;
    for (int i = 0; i < count_of(shapes); ++i) terms.push_back(read_operand(i, shapes[i]));
    for (int i = 0; i < count_of(shapes); ++i) {
      expression_.inputs.push_back(make_term(terms[i], shapes[i]));
    }
    const Subscripts::Term output = subscripts_.output ? explicit_output() : implicit_output();
    check_result_rank(output);
    Shape shape;
    for (const Index label : output) shape.push_back(uses_.at(label).extent);
    expression_.output = make_term(output, shape);
    return std::move(expression_);
  }

 private:
  std::string name(Index label) const { return concat("'", label_name(subscripts_, label), "'"); }

  Subscripts::Term read_operand(int operand, const Shape& shape) {
    const std::string owner = concat("operand ", operand);
    if (count_of(shape) > max_dimensions) {
      fail_value(owner, " has ", shape.size(), " dimensions; the limit is ", max_dimensions, ".");
    }
    checked_volume(shape, 1, owner);
    const bool open = has_ellipsis(subscripts_.inputs[operand], owner);
    const int named = count_of(subscripts_.inputs[operand]) - (open ? 1 : 0);
    if (open ? named > count_of(shape) : named != count_of(shape)) {
      fail_value(owner, " has shape ", format_shape(shape), ", but its subscripts have ",
                 counted(named, "label"), ". Give one label for each dimension",
                 named < count_of(shape) ? ", or '...' for the rest." : ".");
    }
    broadcast_rank_ = std::max(broadcast_rank_, count_of(shape) - named);
    Subscripts::Term term = spell_out(subscripts_.inputs[operand], count_of(shape) - named);
    for (int axis = 0; axis < count_of(term); ++axis) {
      const Index first = shape[std::ranges::find(term, term[axis]) - term.begin()];
      if (first != shape[axis]) {
        fail_value("label ", name(term[axis]), " repeats in ", owner, " with different extents, ",
                   first, " against ", shape[axis], ". A diagonal needs equal extents.");
      }
      note_extent(term[axis], operand, shape[axis]);
    }
    return term;
  }

  void note_extent(Index label, int operand, Index extent) {
    LabelUse& use = uses_[label];
    ++use.occurrences;
    if (extent == 1 || extent == use.extent) return;
    if (use.extent != 1) {
      fail_value("label ", name(label), " has extent ", use.extent, " in operand ", use.operand,
                 " against ", extent, " in operand ", operand,
                 ". They must be equal, or 1 to broadcast.");
    }
    use.extent = extent;
    use.operand = operand;
  }

  Subscripts::Term implicit_output() const {
    Subscripts::Term output = spell_out({Subscripts::ellipsis}, broadcast_rank_);
    for (const auto& [label, use] : uses_) {
      if (!is_broadcast(label) && use.occurrences == 1) output.push_back(label);
    }
    return output;
  }

  Subscripts::Term explicit_output() const {
    const Subscripts::Term given = subscripts_.output.value_or(Subscripts::Term{});
    if (!has_ellipsis(given, "the output") && broadcast_rank_ > 0) {
      fail_value("the operands have ", counted(broadcast_rank_, "dimension"),
                 " under '...', but the output has no '...'. Add it, or label them to sum them.");
    }
    Subscripts::Term output = spell_out(given, broadcast_rank_);
    check_result_rank(output);
    for (const Index label : output) {
      if (!uses_.contains(label)) fail_value("output label ", name(label), " is in no operand.");
      if (std::ranges::count(output, label) > 1) {
        fail_value("output label ", name(label), " appears more than once.");
      }
    }
    return output;
  }

  Term make_term(const Subscripts::Term& spelled, const Shape& shape) {
    Term term;
    for (int axis = 0; axis < count_of(spelled); ++axis) {
      const Label label = shape[axis] == 1 ? no_label : number(spelled[axis]);
      term.axes.push_back(label);
      if (label != no_label && !has(term.labels, label)) {
        term.labels.push_back(label);
      }
    }
    return term;
  }

  Label number(Index label) {
    LabelUse& use = uses_.at(label);
    if (use.number == no_label) {
      use.number = count_of(expression_.extents);
      expression_.extents.push_back(use.extent);
      expression_.names.push_back(label_name(subscripts_, label));
    }
    return use.number;
  }

  const Subscripts& subscripts_;
  std::map<Index, LabelUse> uses_;
  int broadcast_rank_ = 0;
  Expression expression_;
};

}  // namespace

std::vector<Index> Term::label_strides(std::span<const Index> axis_strides) const {
  std::vector<Index> strides(labels.size());
  for (int axis = 0; axis < count_of(axes); ++axis) {
    if (axes[axis] == no_label) continue;
    strides[std::ranges::find(labels, axes[axis]) - labels.begin()] += axis_strides[axis];
  }
  return strides;
}

Shape Expression::output_shape() const {
  Shape shape;
  for (const Label label : output.axes) shape.push_back(label == no_label ? 1 : extents[label]);
  return shape;
}

Shape project(std::span<const Index> all, std::span<const Label> labels) {
  Shape picked(labels.size());
  std::ranges::transform(labels, picked.begin(), [&](Label label) { return all[label]; });
  return picked;
}

Expression make_expression(const Subscripts& subscripts, std::span<const Shape> shapes) {
  if (shapes.empty()) fail_value("einsum needs at least one operand.");
  check_operand_count(shapes.size(), "the call has");
  try {
    return Builder(subscripts).build(shapes);
  } catch (const Error& error) {
    throw Error(error.status(), error.what() + note_on_lookalikes(subscripts));
  }
}

Labels given_slices(const Subscripts& subscripts, const Expression& expression) {
  Labels sliced;
  for (const std::string& name : subscripts.sliced) {
    const auto is_named = [&](const Subscripts::Term& term) {
      return std::ranges::any_of(term, [&](Index n) { return label_name(subscripts, n) == name; });
    };
    if (std::ranges::count(subscripts.sliced, name) > 1) {
      fail_value("the label '", name, "' is to be sliced twice.");
    }
    const auto found = std::ranges::find(expression.names, name);
    if (found != expression.names.end()) {
      sliced.push_back(static_cast<Label>(found - expression.names.begin()));
    } else if (std::ranges::none_of(subscripts.inputs, is_named)) {
      fail_value("the label '", name, "' is to be sliced, but is in no operand.");
    }
  }
  put_output_first(sliced, expression);
  return sliced;
}

void put_output_first(Labels& labels, const Expression& expression) {
  std::ranges::stable_partition(labels,
                                [&](Label label) { return has(expression.output.labels, label); });
}

}  // namespace einfold
