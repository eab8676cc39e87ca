// The steps of a decomposition: shrink the operands, make the matrix, factor, truncate, expand.
#include "decompose/decompose.h"

#include <cmath>

#include "base/dense.h"
#include "base/errors.h"
#include "decompose/randomized.h"
#include "decompose/truncation.h"
#include "machine/node_share.h"
#include "runtime/aliasing.h"
#include "runtime/option_rules.h"
#include "store/formats.h"

namespace einfold::splitting {
namespace {

using linalg::Operation;

// Up to this order an SVD makes all its vectors anyway, and has shortcuts if it is asked for all.
constexpr Index most_order_for_all_vectors = 256;

DType floating_type(const std::vector<Tensor>& operands, const Settings& settings) {
  std::vector<DType> dtypes;
  dtypes.reserve(operands.size());
  for (const Tensor& operand : operands) dtypes.push_back(operand.dtype);
  const DType dtype = settings.dtype.value_or(promote(dtypes));
  return kind_of(dtype) < Kind::real ? DType::float64 : accumulator_of(dtype);
}

std::vector<double> read_values(const Owned& owned) {
  std::vector<double> values(owned.tensor.shape[0]);
  if (!values.empty())
    owned.elements_as(DType::float64)
        .read(0, std::ssize(values), reinterpret_cast<std::byte*>(values.data()));
  return values;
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

// Spans would not do, since factors may be interleaved parts of one array.
bool start_together(const Tensor& first, const Tensor& second) {
  if (is_named_file(first) && is_named_file(second)) return same_output(first.path, second.path);
  return first.data != nullptr && first.data == second.data && byte_span(first).high > 0;
}

class Splitter {
 public:
  Splitter(const Call& call, std::string_view subscripts, std::vector<Tensor> operands,
           const Decomposition& how, bool is_forecast)
      : split_(parse_split(subscripts)),
        how_(how),
        method_(checked_method(how)),
        extents_(checked_extents(operands)),
        steps_(call, first_gpu(operands).value_or(DeviceId{}),
               floating_type(operands, call.settings()), is_forecast) {
    steps_.count_sparse(operands);
    operands_.reserve(operands.size());
    for (size_t i = 0; i < operands.size(); ++i)
      operands_.push_back({std::move(operands[i]), split_->inputs[i]});
    for (const int side : {0, 1}) sides_[side].labels = labels_for(split_->results[side]);
    if (operands.size() > 1) choose_bases();
    if (operands.size() == 1 && operands_[0].tensor.dtype == steps_.dtype()) {
      view_ = operands_[0].as_matrix(sides_[0].labels, sides_[1].labels);
    }
    shape_ = {volume(sides_[0].labels, extents_), volume(sides_[1].labels, extents_)};
    extents_[new_label] = full_extent_ = std::min(shape_[0], shape_[1]);
  }

  Decomposed dry_run() {
    if (method_ == Method::randomized) fail_value("a dry run is for the methods 'qr' and 'svd'.");
    const Owned matrix =
        view_ ? Owned{steps_.describe(shape_)} : steps_.allocate(steps_.describe(shape_));
    if (truncates(how_)) {
      steps_.factor(truncated_svd(), matrix.tensor);
    } else {
      steps_.factor({operation()}, matrix.tensor, {});
    }
    return outcome(0);
  }

  Decomposed run(const AllocateFactor& allocate, OpenTensors& inputs) {
    inputs_ = &inputs;
    allocate_ = &allocate;
    return outcome(truncates(how_) ? factor_and_truncate() : factor_whole());
  }

 private:
  Decomposed outcome(double discarded_weight) {
    return {{sizeof(einfold_decompose_info), full_extent_, extents_[new_label], discarded_weight},
            steps_.report(concat(method_ == Method::qr ? "qr" : "svd", " of ",
                                 name_of(steps_.dtype()), " of shape ", format_shape(shape_)))};
  }

  Operation operation() const { return method_ == Method::qr ? Operation::qr : Operation::svd; }
  Index width() const { return sketch_width(how_.max_extent.value_or(1), full_extent_); }

  // It gives all the values, since the discarded weight needs them, but only the kept vectors.
  linalg::Problem truncated_svd() {
    if (full_extent_ <= most_order_for_all_vectors) return {Operation::svd};
    const auto mark_kept = [this](std::span<const double> s,
                                  std::span<std::complex<double>> marks) {
      how_.max_extent = std::ssize(truncate({s.begin(), s.end()}, how_).values);
      std::fill_n(marks.begin(), *how_.max_extent, 1);
    };
    const Index most = std::min(how_.max_extent.value_or(size_limit), full_extent_);
    return {.operation = Operation::svd,
            .subset = std::pair<Index, Index>(0, most - 1),
            .function = mark_kept};
  }

  Extents checked_extents(const std::vector<Tensor>& operands) const {
    if (!how_.contracts) require_rearrangement(*split_);
    return extents_of(*split_, operands);
  }

  // In the order of the operands, so that a lone one needs no copy if it splits in the middle.
  Indices labels_for(const Indices& result) const {
    Indices labels;
    labels.reserve(result.size());
    for (const Indices& term : split_->inputs) {
      for (const Index label : term) {
        if (holds(result, label) && !holds(labels, label)) labels.push_back(label);
      }
    }
    if (how_.column_major) std::ranges::reverse(labels);
    return labels;
  }

  void choose_bases() {
    const auto is_own = [&](Index label, const Side& side) {
      const auto has_it = [&](const Indices& term) { return holds(term, label); };
      return holds(side.labels, label) && std::ranges::count_if(split_->inputs, has_it) == 1;
    };
    for (size_t i = 0; i < operands_.size(); ++i) {
      const auto& [tensor, term] = operands_[i];
      const auto repeats = [&](Index label) {
        return std::ranges::count(operands_[i].labels, label) > 1;
      };
      if (std::ranges::any_of(term, repeats)) continue;
      for (Side& side : sides_) {
        Index own = 1;
        Index others = 1;
        for (size_t axis = 0; axis < term.size(); ++axis)
          (is_own(term[axis], side) ? own : others) *= tensor.shape[axis];
        if (others == 0 || others >= own) continue;
        Basis basis{i, {}, {}, new_label - 1 - static_cast<Index>(i)};
        for (const Index label : term)
          (is_own(label, side) ? basis.own : basis.rest).push_back(label);
        if (how_.column_major) {
          std::ranges::reverse(basis.own);
          std::ranges::reverse(basis.rest);
        }
        extents_[basis.link] = others;
        std::erase_if(side.labels, [&](Index label) { return holds(basis.own, label); });
        side.labels.push_back(basis.link);
        side.bases.push_back(std::move(basis));
        break;
      }
    }
  }

  Owned copy_to_matrix(std::vector<Labelled> operands, const Indices& rows, const Indices& columns,
                       const Extents& extents) {
    Owned matrix = steps_.allocate(
        steps_.describe({volume(rows, extents), volume(columns, extents)}, how_.column_major));
    const Labelled target = unfolded(matrix.tensor, rows, columns, extents);
    if (operands.size() == 1 && operands[0].labels.size() == target.labels.size()) {
      steps_.copy(std::move(operands), target);
    } else {
      steps_.contract(std::move(operands), target);
      steps_.keep_path();
    }
    return matrix;
  }

  void shrink(Basis& basis) {
    Labelled& operand = operands_[basis.operand];
    Extents extents = operand.extents();
    extents[basis.link] = extents_[basis.link];
    const std::optional<Tensor> view = operand.as_matrix(basis.own, basis.rest);
    const Owned tall =
        view ? Owned{*view} : copy_to_matrix({operand}, basis.own, basis.rest, extents);
    std::vector<Owned> factors = steps_.factor({Operation::qr}, tall.tensor);
    basis.q = std::move(factors[0]);
    basis.r = std::move(factors[1]);
    operand = unfolded(basis.r.tensor, {basis.link}, basis.rest, extents);
  }

  Owned make_matrix() {
    if (view_) return {*view_};
    for (Side& side : sides_) {
      for (Basis& basis : side.bases) shrink(basis);
    }
    return copy_to_matrix(std::move(operands_), sides_[0].labels, sides_[1].labels, extents_);
  }

  // The labels of the rows and of the columns of a side's factor.
  std::pair<const Indices&, const Indices&> factor_labels(int side) const {
    if (side == 0) return {sides_[0].labels, bond_};
    return {bond_, sides_[1].labels};
  }

  Labelled unfolded_factor(int side, const Tensor& factor) const {
    const auto [rows, columns] = factor_labels(side);
    return unfolded(factor, rows, columns, extents_);
  }

  Tensor obtain(einfold_factor factor, const Tensor& description) {
    Tensor given = (*allocate_)(factor, description);
    if (is_named_file(given))
      std::tie(given.dtype, given.shape) = std::tie(description.dtype, description.shape);
    check_output(given, description.shape, "an allocated factor");
    const auto is_taken = [&](const Tensor& other) { return start_together(given, other); };
    if (std::ranges::any_of(obtained_, is_taken))
      fail_value("two results of decompose overlap. Give each a place of its own.");
    obtained_.reserve(3);
    obtained_.push_back(given);
    if (given.dtype == description.dtype) return given;
    fail_type("an allocated factor must be ", name_of(description.dtype), ", not ",
              name_of(given.dtype), ".");
  }

  Labelled obtain_side(int side, const std::optional<Tensor>& best = std::nullopt) {
    const Indices& labels = split_->results[side];
    const Tensor description = best
                                   ? unfolded_factor(side, *best).permuted(labels).tensor
                                   : steps_.describe(shape_of(labels, extents_), how_.column_major);
    return {obtain(side == 0 ? EINFOLD_LEFT : EINFOLD_RIGHT, description), labels};
  }

  Tensor obtain_values() {
    Tensor description = steps_.describe({extents_.at(new_label)});
    description.dtype = real_type_of(description.dtype);
    return obtain(EINFOLD_VALUES, description);
  }

  // The vector is kept, since freeing it would wait for the GPU.
  Labelled along_new_label(const std::vector<double>& values, DType dtype) {
    return {vectors_.emplace_back(steps_.vector_of(values, dtype)).tensor, {new_label}};
  }

  // The result is the factor's leading part, times the bases and any scales along the new label.
  void expand(int side, const Tensor& factor, const std::vector<double>& scales,
              const Labelled& result) {
    std::vector<Labelled> operands;
    operands.reserve(2 + sides_[side].bases.size());
    operands.push_back(unfolded_factor(side, factor));
    if (!scales.empty()) operands.push_back(along_new_label(scales, steps_.dtype()));
    for (const Basis& basis : sides_[side].bases) {
      operands.push_back(unfolded(basis.q.tensor, basis.own, {basis.link}, extents_));
    }
    if (sides_[side].bases.empty()) return steps_.copy(std::move(operands), result);
    steps_.contract(std::move(operands), result);
  }

  bool maps_an_operand(const Tensor& result) const {
    return std::ranges::any_of(
        operands_, [&](const Labelled& operand) { return maps_file_of(result, operand.tensor); });
  }

  // The extents are known beforehand, so where their strides allow it the results are the factors.
  double factor_whole() {
    std::vector<Tensor> factors = steps_.describe_factors({operation()}, shape_);
    const std::array outer{&factors.front(), &factors.back()};
    std::array<Labelled, 2> results;
    std::array<bool, 2> direct{};
    for (const int side : {0, 1}) {
      const bool is_plain = sides_[side].bases.empty();
      results[side] = is_plain ? obtain_side(side, *outer[side]) : obtain_side(side);
      const auto [rows, columns] = factor_labels(side);
      // A store is only written in its own shape.
      const bool can_view = is_plain && results[side].tensor.place != Place::file;
      const auto view = can_view ? results[side].as_matrix(rows, columns) : std::nullopt;
      if (view) *outer[side] = *view;
      direct[side] = view.has_value();
    }
    if (method_ == Method::svd) factors[1] = obtain_values();

    std::array<Owned, 2> apart;
    for (const int side : {0, 1}) {
      if (!direct[side]) *outer[side] = (apart[side] = steps_.allocate(*outer[side])).tensor;
    }
    const auto overwrites_a_file = [&](const Tensor& factor) { return maps_an_operand(factor); };
    if (std::ranges::any_of(factors, overwrites_a_file)) inputs_->finish_reading();
    steps_.factor({operation()}, make_matrix().tensor, factors);
    inputs_->finish_reading();
    for (const int side : {0, 1}) {
      if (!direct[side]) expand(side, *outer[side], {}, results[side]);
    }
    steps_.wait();
    return 0;
  }

  // Returns the discarded weight.
  double factor_and_truncate() {
    Owned matrix = make_matrix();
    const bool sketches = method_ == Method::randomized && width() < full_extent_;
    const std::vector<Owned> factors =
        sketches ? leading_svd(matrix.tensor, width(), how_.iterations.value_or(default_iterations),
                               steps_)
                 : steps_.factor(truncated_svd(), matrix.tensor);
    const std::vector<double> found = read_values(factors[1]);
    if (!found.empty() && std::isinf(found.front())) {
      throw Error(EINFOLD_ERROR_NUMERICAL,
                  concat("decompose: the largest singular value overflows ",
                         name_of(factors[1].tensor.dtype), ". Scale the operands down."));
    }
    const bool has_unseen = sketches && found.front() > 0;
    const Kept kept = truncate(
        found, how_, has_unseen ? relative_square_norm(matrix.tensor, found.front(), steps_) : 0);
    matrix = {};
    inputs_->finish_reading();

    extents_[new_label] = count_of(kept.values);
    for (const int side : {0, 1}) {
      expand(side, factors[side == 0 ? 0 : 2].tensor, kept.scales[side], obtain_side(side));
    }
    if (!how_.partition) {
      steps_.copy({along_new_label(kept.values, real_type_of(steps_.dtype()))},
                  {obtain_values(), {new_label}});
    }
    steps_.wait();
    return kept.discarded_weight;
  }

  std::shared_ptr<const Split> split_;
  Decomposition how_;  // max_extent falls to the number of vectors that an SVD has made
  Method method_;
  Extents extents_;
  Steps steps_;
  std::vector<Labelled> operands_;  // until the matrix is made
  std::array<Side, 2> sides_;
  Indices bond_{new_label};
  std::optional<Tensor> view_;  // of a lone operand that is the matrix already
  Shape shape_;
  Index full_extent_ = 0;
  const AllocateFactor* allocate_ = nullptr;
  std::vector<Tensor> obtained_;
  std::vector<Owned> vectors_;
  OpenTensors* inputs_ = nullptr;
};

// The steps take views of the operands, for which a symmetry would not hold.
std::vector<Tensor> without_symmetry(std::vector<Tensor> operands) {
  for (Tensor& operand : operands) operand.symmetry = {};
  return operands;
}

// Each file and store is opened once for all the steps, which then see any view of it.
std::vector<Tensor> opened(const Call& call, std::vector<Tensor> operands, OpenTensors& tensors) {
  const auto is_ready = [](const Tensor& operand) {
    return operand.place != Place::file && operand.symmetry.groups.empty();
  };
  if (std::ranges::all_of(operands, is_ready)) return operands;
  Demand demand = demand_of(operands, {});
  demand.small = true;
  const bool shares_node = call.group() && call.group()->size() > 1;
  const Settings own =
      shares_node ? with_node_share(call.settings(), *call.group(), demand) : call.settings();
  const std::vector<Storage> storages =
      tensors.open(operands, {}, discover_machine(own, demand), {});
  for (size_t i = 0; i < operands.size(); ++i) operands[i] = tensor_in(storages[i], operands[i]);
  return without_symmetry(std::move(operands));
}

}  // namespace

Decomposed split(Call call, std::string_view subscripts, const std::vector<Tensor>& operands,
                 const Decomposition& how, const AllocateFactor* allocate) {
  Decomposed done{};
  const auto work = [&] {
    check_options(call.settings(), Engine::decomposition);
    if (call.control().scales())
      fail_value("alpha and beta are for contractions, not for decompose.");
    if (allocate == nullptr) {
      done = Splitter(call, subscripts, without_symmetry(operands), how, true).dry_run();
      return;
    }
    done.report = call.run("decompose", operands, {}, [&](OpenTensors& tensors) {
      Splitter splitter(call, subscripts, opened(call, operands, tensors), how, false);
      await_stream(std::array{Storage{.device = first_gpu(operands).value_or(DeviceId{})}},
                   call.control().stream);
      done = splitter.run(*allocate, tensors);
      return done.report;
    });
  };
  // A rank that fails between two steps must not leave the others waiting in the next.
  call.settings().comm ? call.together([&](Group& /*group*/) { work(); }) : work();
  return done;
}

}  // namespace einfold::splitting
