// The steps of a decomposition: shrink the operands, make the matrix, factor, truncate, expand.
#include "einfold/decompose.hpp"

#include <cmath>

#include "base/dense.h"
#include "base/errors.h"
#include "contract/request.h"
#include "contract/run/executor.h"
#include "decompose/randomized.h"
#include "decompose/truncation.h"
#include "ranks/join.h"
#include "runtime/call_trace.h"
#include "runtime/report.h"
#include "runtime/side_files.h"

namespace einfold {
namespace splitting {
namespace {

using linalg::Operation;

DeviceId home_of(const std::vector<Tensor>& operands) {
  const auto on_gpu = [](const Tensor& tensor) { return tensor.place >= Place::cuda; };
  const auto found = std::ranges::find_if(operands, on_gpu);
  return found == operands.end() ? DeviceId{} : location_of(*found);
}

DType floating_type(const std::vector<Tensor>& operands, const Settings& settings) {
  std::vector<DType> dtypes;
  for (const Tensor& operand : operands) dtypes.push_back(operand.dtype);
  const DType dtype = settings.dtype.value_or(promote(dtypes));
  return kind_of(dtype) < Kind::real ? DType::float64 : accumulator_of(dtype);
}

std::vector<double> read_values(const Tensor& values) {
  const auto read = [&](const auto* data) {
    return std::vector<double>(data, data + values.shape[0]);
  };
  return values.dtype == DType::float32 ? read(static_cast<const float*>(values.data))
                                        : read(static_cast<const double*>(values.data));
}

// In host memory, and in the real type that goes with `dtype`.
Owned write_values(const std::vector<double>& values, DType dtype) {
  Owned owned = Ledger::allocate({.dtype = real_type_of(dtype), .shape = {count_of(values)}});
  if (owned.tensor.dtype == DType::float32) {
    std::ranges::copy(values, reinterpret_cast<float*>(owned.memory.get()));
  } else {
    std::ranges::copy(values, reinterpret_cast<double*>(owned.memory.get()));
  }
  return owned;
}

// An operand whose own labels on one side outweigh its others is replaced by the R of its QR. That
// shrinks the matrix, and keeps the new label within the rank of the network.
struct Basis {
  size_t operand;
  Indices own, rest;
  Index link;  // between Q and R
  Owned q{}, r{};
};

// The matrix's rows, or its columns, and the result that gets them.
struct Side {
  Indices labels;  // the last varies fastest
  std::vector<Basis> bases{};
};

class Splitter {
 public:
  Splitter(std::string_view subscripts, const std::vector<Tensor>& operands,
           const Decomposition& how, const Options& options, const RunControl& control)
      : split_(parse_split(subscripts)),
        how_(how),
        method_(checked_method(how)),
        extents_(checked_extents(operands)),
        ledger_(options, control, home_of(operands),
                floating_type(operands, resolve_settings(options))) {
    for (size_t i = 0; i < operands.size(); ++i) {
      operands_.push_back({operands[i], split_.inputs[i]});
    }
    for (const int side : {0, 1}) sides_[side].labels = labels_for(split_.results[side]);
    if (operands.size() > 1) choose_bases();
    if (operands.size() == 1 && operands[0].dtype == ledger_.dtype()) {
      view_ = operands_[0].as_matrix(sides_[0].labels, sides_[1].labels);
    }
    shape_ = {volume(sides_[0].labels, extents_), volume(sides_[1].labels, extents_)};
    extents_[new_label] = full_extent_ = std::min(shape_[0], shape_[1]);
  }

  Report dry_run() {
    if (method_ == Method::randomized) fail_value("a dry run is for the methods 'qr' and 'svd'.");
    set_aside({!truncates(how_), !truncates(how_)});
    ledger_.rehearse(operation(), ledger_.describe(shape_));
    return ledger_.report();
  }

  Decomposed run(const AllocateFactor& allocate) {
    allocate_ = &allocate;
    const double discarded = truncates(how_) ? factor_and_truncate() : factor_whole();
    return {{sizeof(einfold_decompose_info), full_extent_, extents_[new_label], discarded},
            ledger_.report()};
  }

 private:
  Operation operation() const { return method_ == Method::qr ? Operation::qr : Operation::svd; }
  Index width() const { return sketch_width(how_.max_extent.value_or(1), full_extent_); }

  Extents checked_extents(const std::vector<Tensor>& operands) const {
    if (!how_.contracts) require_rearrangement(split_);
    return extents_of(split_, operands);
  }

  // In the order of the operands, so that a lone one needs no copy if it splits in the middle.
  Indices labels_for(const Indices& result) const {
    Indices labels;
    for (const Indices& term : split_.inputs) {
      for (const Index label : term) {
        if (holds(result, label) && !holds(labels, label)) labels.push_back(label);
      }
    }
    if (how_.column_major) std::ranges::reverse(labels);
    return labels;
  }

  void choose_bases() {
    Indices everywhere;
    for (const Indices& term : split_.inputs) everywhere = joined(std::move(everywhere), term);
    for (size_t i = 0; i < operands_.size(); ++i) {
      Indices term = operands_[i].labels;
      const Extents own_extents = operands_[i].extents();
      if (own_extents.size() < term.size()) continue;
      if (how_.column_major) std::ranges::reverse(term);
      for (Side& side : sides_) {
        Basis basis{i, {}, {}, new_label - 1 - static_cast<Index>(i)};
        for (const Index label : term) {
          const bool is_own =
              holds(side.labels, label) && std::ranges::count(everywhere, label) == 1;
          (is_own ? basis.own : basis.rest).push_back(label);
        }
        const Index others = volume(basis.rest, own_extents);
        if (others == 0 || others >= volume(basis.own, own_extents)) continue;
        extents_[basis.link] = others;
        std::erase_if(side.labels, [&](Index label) { return holds(basis.own, label); });
        side.labels.push_back(basis.link);
        side.bases.push_back(std::move(basis));
        break;
      }
    }
  }

  // Counts the tensors that are made on the way. A side that is `direct` is factored in its result.
  void set_aside(std::array<bool, 2> direct) {
    const auto real = [](Index number) { return static_cast<double>(number); };
    const bool sketches = method_ == Method::randomized;
    double elements = view_ ? 0 : real(shape_[0]) * real(shape_[1]);
    for (const int side : {0, 1}) {
      for (const Basis& basis : sides_[side].bases) {
        elements += 3 * real(volume(joined(basis.own, {basis.link}), extents_));
      }
      if (!direct[side])
        elements += real(shape_[side]) * real(sketches ? 4 * width() : full_extent_);
    }
    if (truncates(how_)) elements += real(full_extent_);
    const Shape largest = sketches ? Shape{width(), std::max(shape_[0], shape_[1])} : shape_;
    ledger_.set_aside(elements, operation(), ledger_.describe(largest));
  }

  Owned copy_to_matrix(const std::vector<Labelled>& operands, const Indices& rows,
                       const Indices& columns, const Extents& extents) {
    Owned matrix = Ledger::allocate(
        ledger_.describe({volume(rows, extents), volume(columns, extents)}, how_.column_major));
    const Labelled target = unfolded(matrix.tensor, rows, columns, extents);
    if (operands.size() == 1 && operands[0].labels.size() == target.labels.size()) {
      ledger_.copy(operands, target);
    } else {
      ledger_.contract(operands, target);
      ledger_.keep_path();
    }
    return matrix;
  }

  void shrink(Basis& basis) {
    Labelled& operand = operands_[basis.operand];
    Extents extents = operand.extents();
    extents[basis.link] = extents_[basis.link];
    const std::optional<Tensor> view = operand.as_matrix(basis.own, basis.rest);
    const Owned tall =
        view ? Owned{{}, *view} : copy_to_matrix({operand}, basis.own, basis.rest, extents);
    std::vector<Owned> factors = ledger_.factor(Operation::qr, tall.tensor);
    basis.q = std::move(factors[0]);
    basis.r = std::move(factors[1]);
    operand = unfolded(basis.r.tensor, {basis.link}, basis.rest, extents);
  }

  Owned make_matrix() {
    if (view_) return {{}, *view_};
    for (Side& side : sides_) {
      for (Basis& basis : side.bases) shrink(basis);
    }
    return copy_to_matrix(operands_, sides_[0].labels, sides_[1].labels, extents_);
  }

  // The labels of the rows and of the columns of a side's factor.
  std::pair<Indices, Indices> factor_labels(int side) const {
    if (side == 0) return {sides_[0].labels, {new_label}};
    return {{new_label}, sides_[1].labels};
  }

  Labelled unfolded_factor(int side, const Tensor& factor) const {
    const auto [rows, columns] = factor_labels(side);
    return unfolded(factor, rows, columns, extents_);
  }

  Tensor obtain(einfold_factor factor, const Tensor& description) const {
    Tensor given = (*allocate_)(factor, description);
    check_output(given, description.shape, "an allocated factor");
    if (given.dtype == description.dtype) return given;
    fail_type("an allocated factor must be ", name_of(description.dtype), ", not ",
              name_of(given.dtype), ".");
  }

  Labelled obtain_side(int side, const std::optional<Tensor>& best = std::nullopt) const {
    const Indices& labels = split_.results[side];
    const Tensor description =
        best ? unfolded_factor(side, *best).permuted(labels).tensor
             : ledger_.describe(shape_of(labels, extents_), how_.column_major);
    return {obtain(side == 0 ? EINFOLD_LEFT : EINFOLD_RIGHT, description), labels};
  }

  Tensor obtain_values() const {
    Tensor description = ledger_.describe({extents_.at(new_label)});
    description.dtype = real_type_of(description.dtype);
    return obtain(EINFOLD_VALUES, description);
  }

  // The result is the factor's leading part, times the bases and any scales along the new label.
  void expand(int side, const Tensor& factor, const std::vector<double>& scales,
              const Labelled& result) {
    std::vector<Labelled> operands{unfolded_factor(side, factor)};
    const Owned typed = scales.empty() ? Owned{} : write_values(scales, ledger_.dtype());
    if (!scales.empty()) operands.push_back({typed.tensor, {new_label}});
    for (const Basis& basis : sides_[side].bases) {
      operands.push_back(unfolded(basis.q.tensor, basis.own, {basis.link}, extents_));
    }
    if (sides_[side].bases.empty()) return ledger_.copy(operands, result);
    ledger_.contract(operands, result);
  }

  // The extents are known beforehand, so where their strides allow it the results are the factors.
  double factor_whole() {
    std::vector<Tensor> factors = ledger_.describe_factors(operation(), ledger_.describe(shape_));
    const std::array outer{&factors.front(), &factors.back()};
    std::array<Labelled, 2> results;
    std::array<bool, 2> direct{};
    for (const int side : {0, 1}) {
      const bool is_plain = sides_[side].bases.empty();
      results[side] = is_plain ? obtain_side(side, *outer[side]) : obtain_side(side);
      const auto [rows, columns] = factor_labels(side);
      const auto view = is_plain ? results[side].as_matrix(rows, columns) : std::nullopt;
      if (view) *outer[side] = *view;
      direct[side] = view.has_value();
    }
    if (method_ == Method::svd) factors[1] = obtain_values();
    set_aside(direct);
    std::array<Owned, 2> apart;
    for (const int side : {0, 1}) {
      if (!direct[side]) *outer[side] = (apart[side] = Ledger::allocate(*outer[side])).tensor;
    }
    ledger_.factor(operation(), make_matrix().tensor, factors);
    for (const int side : {0, 1}) {
      if (!direct[side]) expand(side, *outer[side], {}, results[side]);
    }
    return 0;
  }

  // Returns the discarded weight.
  double factor_and_truncate() {
    set_aside({false, false});
    Owned matrix = make_matrix();
    const bool sketches = method_ == Method::randomized && width() < full_extent_;
    const std::vector<Owned> factors =
        sketches ? leading_svd(matrix.tensor, width(), how_.iterations.value_or(default_iterations),
                               ledger_)
                 : ledger_.factor(Operation::svd, matrix.tensor);
    const std::vector<double> found = read_values(factors[1].tensor);
    if (!found.empty() && std::isinf(found.front())) {
      throw Error(EINFOLD_ERROR_NUMERICAL,
                  concat("decompose: the largest singular value overflows ",
                         name_of(factors[1].tensor.dtype), ". Scale the operands down."));
    }
    const bool has_unseen = sketches && found.front() > 0;
    const Kept kept = truncate(
        found, how_, has_unseen ? relative_square_norm(matrix.tensor, found.front(), ledger_) : 0);
    matrix = {};

    extents_[new_label] = count_of(kept.values);
    for (const int side : {0, 1}) {
      expand(side, factors[side == 0 ? 0 : 2].tensor, kept.scales[side], obtain_side(side));
    }
    if (!how_.partition) {
      ledger_.copy({{write_values(kept.values, ledger_.dtype()).tensor, {new_label}}},
                   {obtain_values(), {new_label}});
    }
    return kept.discarded_weight;
  }

  Split split_;
  const Decomposition& how_;
  Method method_;
  Extents extents_;
  Ledger ledger_;
  std::vector<Labelled> operands_;
  std::array<Side, 2> sides_;
  std::optional<Tensor> view_;  // of a lone operand that is the matrix already
  Shape shape_;
  Index full_extent_ = 0;
  const AllocateFactor* allocate_ = nullptr;
};

}  // namespace
}  // namespace splitting

Decomposed decompose(std::string_view subscripts, const std::vector<Tensor>& operands,
                     const Decomposition& how, const AllocateFactor& allocate,
                     const Options& options, const RunControl& control) {
  const Settings settings = resolve_settings(options);
  const std::shared_ptr<Group> group = join_group(settings.comm);
  Decomposed done{};
  // A rank that fails between two steps must not leave the others waiting in the next.
  group->together([&] {
    if (control.scales()) fail_value("alpha and beta are for contractions, not for decompose.");
    check_side_files(settings, operands, {});
    if (group->rank() == 0) probe_report_file(settings);
    CallTrace trace(settings.trace_path, "decompose", group.get());
    splitting::Splitter splitter(subscripts, operands, how, options, control);
    const Storage home{.device = splitting::home_of(operands)};
    await_stream({&home, 1}, control.stream);
    done = splitter.run(allocate);
    trace.finish();
    write_report(*group, done.report, settings.report_path);
  });
  return done;
}

Report decompose_dry_run(std::string_view subscripts, const Tensor& operand,
                         const Decomposition& how, const Options& options) {
  Report report;
  join_group(resolve_settings(options).comm)->together([&] {
    report = splitting::Splitter(subscripts, {operand}, how, options, {}).dry_run();
  });
  return report;
}

}  // namespace einfold
