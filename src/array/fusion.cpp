#include "array/fusion.h"

#include <algorithm>
#include <cmath>

namespace einfold::arrays {
namespace {

using formula::Op;
using formula::Type;

constexpr Index no_position = INT64_MAX;

// The least or the greatest value of an accumulator's type.
View extreme_value(DType dtype, bool is_greatest) {
  if (dtype == DType::uint64) return view_of(Array(is_greatest ? UINT64_MAX : 0));
  if (dtype == DType::int64) return view_of(Array(is_greatest ? INT64_MAX : INT64_MIN));
  const double bound = is_greatest ? HUGE_VAL : -HUGE_VAL;
  return view_of(Array(std::complex(bound, bound)));
}

Fold fold_of(const Step& step) {
  DType dtype = kind_of(step.dtype) == Kind::complex ? DType::complex128 : DType::float64;
  if (is_integral(step.dtype)) dtype = step.dtype == DType::uint64 ? step.dtype : DType::int64;
  const bool is_bool = step.dtype == DType::boolean;
  switch (step.reduction) {
    case Reduction::min: return {Op::minimum, dtype, extreme_value(dtype, true), step.dtype};
    case Reduction::max: return {Op::maximum, dtype, extreme_value(dtype, false), step.dtype};
    case Reduction::argmin:
      return {Op::first_least, dtype, extreme_value(dtype, true), DType::int64};
    case Reduction::argmax:
      return {Op::first_greatest, dtype, extreme_value(dtype, false), DType::int64};
    case Reduction::all:
    case Reduction::prod:
      if (!is_integral(dtype)) return {Op::scaled_multiply, dtype, view_of(Array(1)), step.dtype};
      return {is_bool ? Op::bit_and : Op::multiply, dtype, view_of(Array(1)), step.dtype};
    default: return {is_bool ? Op::bit_or : Op::add, dtype, view_of(Array(0)), step.dtype};
  }
}

Value load_window(Draft& draft, const View& view, int window) {
  if (!view.base) return {DType::int64, draft.load(Op::position, Type::integer, window, 0)};
  const Type type = word_type(view.dtype);
  const Draft::Name real = draft.load(Op::load, type, window, 0);
  if (kind_of(view.dtype) != Kind::complex) return {view.dtype, real};
  return {view.dtype, {real, draft.load(Op::load, type, window, 1)}};
}

void store_window(Draft& draft, const Value& value, int window) {
  draft.store(word_type(value.dtype), value.real, window, 0);
  if (kind_of(value.dtype) == Kind::complex)
    draft.store(word_type(value.dtype), value.imag, window, 1);
}

void add_fold(Fusion& fusion, Fold fold, Draft::Names value, const View& target) {
  Draft& draft = fusion.draft;
  const bool is_complex = fold.dtype == DType::complex128;
  Value identity = lower_constant(draft, fold.identity, fold.dtype);
  if (fold.has_position()) identity.imag = draft.constant(no_position);
  draft.section = Draft::Section::setup;
  const Draft::Name first = draft.emit(Op::copy, Type::natural, identity.real);
  const Draft::Names words{first, is_complex || fold.has_position()
                                      ? draft.emit(Op::copy, Type::natural, identity.imag)
                                      : first};
  draft.section = Draft::Section::body;
  draft.fold(fold.op, is_complex ? Type::complex : word_type(fold.dtype), words, value);
  fusion.accumulators.push_back({std::move(fold), words, count_of(fusion.windows)});
  fusion.windows.push_back(
      {.view = target, .is_read = false, .is_written = true, .is_folded = true});
}

class Fuser {
 public:
  explicit Fuser(const Extents& shape) { fusion_.shape = shape; }

  void add(const Step& step, bool is_stored) {
    Draft& draft = fusion_.draft;
    operands_.clear();
    for (const View& input : step.inputs) operands_.push_back(read(input));
    if (step.reduces()) {
      Fold fold = fold_of(step);
      Value value = lower_cast(draft, lower_cast(draft, operands_[0], step.dtype), fold.dtype);
      if (fold.has_position()) value.imag = operands_[1].real;
      fusion_.reduced = step.reduced;
      return add_fold(fusion_, std::move(fold), value.words(), step.out);
    }
    const Value value =
        lower_cast(draft, lower(draft, *step.function, step.dtype, operands_), step.out.dtype);
    Known* known = find(step.out);
    if (known == nullptr) known = &known_.emplace_back(Known{&step.out, value});
    known->value = value;
    if (!is_stored) return;
    if (known->window < 0) {
      known->window = count_of(fusion_.windows);
      fusion_.windows.push_back({.view = step.out, .is_read = false});
    }
    fusion_.windows[known->window].is_written = true;
    store_window(draft, value, known->window);
  }

  Fusion take() { return std::move(fusion_); }

 private:
  // What a view holds at this point of the formula.
  struct Known {
    const View* view;
    Value value;
    int window = -1;
  };

  Known* find(const View& view) {
    const auto is_it = [&](const Known& each) {
      return each.view->base == view.base && each.view->is_aligned_with(view);
    };
    const auto found = std::ranges::find_if(known_, is_it);
    return found == known_.end() ? nullptr : &*found;
  }

  Value read(const View& view) {
    if (view.constant) return lower_constant(fusion_.draft, view, view.dtype);
    if (const Known* known = find(view)) return known->value;
    const int window = count_of(fusion_.windows);
    fusion_.windows.push_back({view});
    return known_.emplace_back(Known{&view, load_window(fusion_.draft, view, window), window})
        .value;
  }

  Fusion fusion_;
  std::vector<Known> known_;
  std::vector<Value> operands_;
};

}  // namespace

Fusion fuse(std::span<const Step> steps, const std::function<bool(const ArrayData&)>& is_wanted) {
  Fuser fuser(steps.front().out.shape);
  for (size_t i = 0; i < steps.size(); ++i) {
    const View& out = steps[i].out;
    const auto overwrites = [&](const Step& later) { return later.out.is_aligned_with(out); };
    fuser.add(steps[i],
              is_wanted(*out.base) && std::ranges::none_of(steps.subspan(i + 1), overwrites));
  }
  return fuser.take();
}

Fusion fuse_partials(const Fold& fold, const View& partials, AxisSet reduced, const View& target) {
  Fusion fusion{.shape = partials.shape, .reduced = reduced, .windows = {{partials}}};
  add_fold(fusion, fold, load_window(fusion.draft, partials, 0).words(), target);
  return fusion;
}

View partial_identity(const Fold& fold) {
  View identity = cast_constant(fold.identity, fold.dtype);
  if (fold.has_position())
    std::memcpy(&identity.constant->bytes[8], &no_position, sizeof no_position);
  identity.dtype = fold.partial_type();
  return identity;
}

void store_accumulator(Draft& draft, const Accumulator& accumulator, bool is_partial) {
  const Fold& fold = accumulator.fold;
  draft.section = Draft::Section::results;
  Value value(fold.partial_type(), accumulator.words);
  if (!is_partial) {
    value = fold.has_position() ? Value(DType::int64, value.imag)
                                : lower_cast(draft, value, fold.result);
  }
  store_window(draft, value, accumulator.window);
}

}  // namespace einfold::arrays
