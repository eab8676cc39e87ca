#include "array/at_once.h"

#include <algorithm>
#include <unordered_map>

#include "array/backlog.h"
#include "array/fusion.h"
#include "array/placement.h"
#include "array/usage.h"
#include "base/errors.h"
#include "base/scalars.h"
#include "device/cpu/blas.h"
#include "device/cpu/formula_sweep.h"
#include "runtime/option_rules.h"

namespace einfold::arrays {
namespace {

constexpr size_t most_recipes = 1024;

// A product of matrices takes about as long as an elementwise step with this many times fewer
// terms.
constexpr Index blas_advantage = 8;

// A contraction keeps longer sums more exactly than one call of BLAS does.
constexpr Index most_blas_terms = 256;

bool is_on_host(const ArrayData& base) {
  return base.has_home && base.storage.memory != nullptr && base.storage.in_host_memory() &&
         !base.failure;
}

bool are_on_host(std::span<const View* const> views) {
  return std::ranges::all_of(
      views, [](const View* view) { return !view->base || is_on_host(*view->base); });
}

std::byte* address_of(const View& view) {
  if (view.base) return view.base->storage.memory + view.offset;
  // NOLINTNEXTLINE(*-const-cast): a constant is only loaded.
  if (view.constant) return const_cast<std::byte*>(view.constant->bytes.data());
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a view of positions has an offset and no memory.
  return reinterpret_cast<std::byte*>(view.offset / size_of(view.dtype));
}

bool has_position(const SmallStep& step) { return step.reduction >= Reduction::argmin; }

// A formula whose operands are the step's inputs, any positions, and its result.
struct Recipe {
  cpu::LaneProgram program;
  Index flops;  // for each position
};

// Constants are loaded like arrays, so one recipe serves for all their values.
Recipe make_recipe(const SmallStep& step, bool folds_rows) {
  std::vector<View> inputs;
  for (const View* input : step.inputs) {
    inputs.push_back(input->base || input->constant ? new_view({}, input->dtype)
                                                    : View(input->dtype, {}));
    if (!inputs.back().base) inputs.back().offset = count_of(inputs);  // unlike any other positions
  }
  const View out = new_view({}, step.out.dtype);
  std::vector<Step> steps;
  if (step.function != nullptr) {
    const View result = step.reduction ? new_view({}, step.dtype) : out;
    steps.push_back({nullptr, step.function, step.dtype, std::exchange(inputs, {result}), result});
  }
  if (has_position(step)) inputs.emplace_back(DType::int64, Extents{});
  if (step.reduction) steps.push_back({nullptr, nullptr, step.dtype, inputs, out, *step.reduction});
  Fusion fusion = fuse(steps, [&](const ArrayData& base) { return &base == out.base.get(); });
  for (const Accumulator& each : fusion.accumulators) store_accumulator(fusion.draft, each, false);
  formula::Sweep sweep{};
  if (!fusion.draft.assemble(sweep)) fail_internal("one operation does not fit a kernel");
  for (int i = 0; i < count_of(fusion.windows); ++i)
    sweep.operands[i].dtype = fusion.windows[i].view.dtype;
  return {cpu::compile_lanes(sweep, folds_rows), operation_count(sweep)};
}

const Recipe& recipe_for(const SmallStep& step, bool folds_rows) {
  using Key = std::pair<const Function*, std::uint64_t>;
  using Hash = decltype([](const Key& key) {
    return std::hash<const Function*>{}(key.first) ^ (key.second << 16U);
  });
  thread_local std::unordered_map<Key, Recipe, Hash> recipes;
  Key key{step.function, folds_rows ? 1 : 0};
  const auto add = [&](auto number) { key.second = (key.second * 32) + static_cast<int>(number); };
  add(step.reduction ? static_cast<int>(*step.reduction) + 1 : 0);
  add(step.dtype);
  add(step.out.dtype);
  for (const View* input : step.inputs)
    add(input->base || input->constant ? static_cast<int>(input->dtype) : dtype_count);
  if (const auto found = recipes.find(key); found != recipes.end()) return found->second;
  if (recipes.size() >= most_recipes) recipes.clear();
  return recipes.emplace(key, make_recipe(step, folds_rows)).first->second;
}

// One step's sweep. Its axes are in the order that a pass would give them, so that sums are
// rounded alike.
class SmallSweep {
 public:
  explicit SmallSweep(const SmallStep& step) : step_(step) {}

  // False if there are too many axes.
  bool prepare() {
    const int inputs = count_of(step_.inputs);
    std::array<Axis, formula::most_axes> axes;
    int count = 0;
    std::array<Index, 2> positions{1, 1};  // kept and reduced
    sweep_.operand_count = inputs + (has_position(step_) ? 2 : 1);
    for (int axis = count_of(step_.shape) - 1; axis >= 0; --axis) {
      if (step_.shape[axis] == 1) continue;
      if (count == formula::most_axes) return false;
      const Axis added = describe(axis, positions);
      int place = count++;
      for (; place > 0 && axes[place - 1].weight > added.weight; --place)
        axes[place] = axes[place - 1];
      axes[place] = added;
    }
    sweep_.kept_positions = positions[0];
    sweep_.reduced_positions = positions[1];
    sweep_.reduced_is_faster = count > 0 && axes[0].is_reduced;
    sweep_.parts = sweep_.threads = 1;
    sweep_.axes = 0;
    for (const bool reduces : {false, true}) {
      if (reduces) sweep_.kept_axes = sweep_.axes;
      for (const Axis& axis : std::span(axes).first(count)) {
        if (axis.is_reduced != reduces) continue;
        for (int i = 0; i < sweep_.operand_count; ++i)
          sweep_.operands[i].strides[sweep_.axes] = axis.strides[i];
        sweep_.extents[sweep_.axes++] = axis.extent;
      }
    }
    return true;
  }

  void run(const Context& context) {
    const Recipe& recipe = recipe_for(step_, cpu::folds_rows(sweep_));
    const int inputs = count_of(step_.inputs);
    for (int i = 0; i < inputs; ++i) sweep_.operands[i].data = address_of(*step_.inputs[i]);
    sweep_.operands[inputs].data = nullptr;  // the first of any positions
    sweep_.operands[sweep_.operand_count - 1].data = address_of(step_.out);
    cpu::run_lanes(recipe.program, sweep_);
    record_small_pass(context, recipe.flops * sweep_.kept_positions * sweep_.reduced_positions);
  }

 private:
  struct Axis {
    Index extent;
    Index weight;
    bool is_reduced;
    std::array<Index, 4> strides;
  };

  Axis describe(int number, std::array<Index, 2>& positions) const {
    Axis axis{step_.shape[number], 0, has_axis(step_.reduced, number), {}};
    int operand = 0;
    for (const View* input : step_.inputs) {
      const int own = number - count_of(step_.shape) + input->ndim();
      const Index stride = own < 0 || input->shape[own] == 1 ? 0 : input->strides[own];
      axis.strides[operand++] = input->constant ? 0 : stride;
      if (input->base) axis.weight += std::abs(stride);
    }
    Index& dense = positions[axis.is_reduced ? 1 : 0];
    if (has_position(step_)) axis.strides[operand++] = axis.is_reduced ? dense : 0;
    if (step_.reduction) {
      axis.strides[operand] = axis.is_reduced ? 0 : dense;
    } else {
      axis.strides[operand] = step_.out.strides[number];
      axis.weight += std::abs(axis.strides[operand]);
    }
    dense *= axis.extent;
    return axis;
  }

  const SmallStep& step_;
  formula::Sweep sweep_;
};

// Calls work() with the backlog locked, once all the views are in host memory.
template <class Work>
bool when_settled(std::span<const View* const> inputs, const View& out, const Context& context,
                  const Work& work) {
  ArrayData& base = *out.base;
  // Allocation may log, and so call Python, which no holder of the lock may do.
  std::optional<Allocation> room;
  if (!base.has_home) {
    if (base.bytes > context.most_at_once * size_of(DType::complex128)) return false;
    room = allocate_for(base, context.host, base.bytes);
    if (!room) return false;
  }
  const std::unique_lock lock = lock_if_settled(inputs, &base);
  if (!lock || !are_on_host(inputs)) return false;
  if (room && !base.has_home && !base.failure) {
    base.allocation = std::move(*room);
    base.set_storage(base.allocation.storage());
  }
  if (!is_on_host(base)) return false;
  work();
  return true;
}

bool is_small(const Extents& shape, const Context& context) {
  const Index positions = volume(shape);
  return positions > 0 && positions <= context.most_at_once;
}

// The leading dimension of the matrix, as BLAS reads its transpose; 0 if it cannot.
Index leading_of(const View& matrix, bool& is_transposed) {
  is_transposed = matrix.strides[1] != 1;
  const int inner = is_transposed ? 0 : 1;
  const Index leading = matrix.strides[1 - inner];
  return matrix.base && matrix.strides[inner] == 1 && leading >= matrix.shape[inner] ? leading : 0;
}

// Calls copy(address) on the element at this index, if nothing has to come first.
template <class Copy>
bool try_element(const View& view, std::span<const Index> index, bool writes, const Copy& copy) {
  if (!view.base || count_of(index) != view.ndim() || current_context()->most_at_once == 0)
    return false;
  Index offset = 0;
  for (int axis = 0; axis < view.ndim(); ++axis) {
    const Index at = index[axis] < 0 ? index[axis] + view.shape[axis] : index[axis];
    if (at < 0 || at >= view.shape[axis]) return false;
    offset += at * view.strides[axis];
  }
  const std::unique_lock lock =
      lock_if_settled(std::array{&view}, writes ? view.base.get() : nullptr);
  if (!lock || !is_on_host(*view.base)) return false;
  copy(address_of(view) + (offset * size_of(view.dtype)));
  return true;
}

Array element_of(const Array& array, std::span<const Index> index) {
  if (count_of(index) < array.rank()) {
    throw RangeError(RangeError::Of::index, concat("too few indices for an array of ",
                                                   counted(array.rank(), "dimension"), "."));
  }
  std::vector<Slice> slices;
  for (const Index at : index) slices.push_back(Slice::at(at));
  return array[slices];
}

}  // namespace

bool try_at_once(const SmallStep& step, const Context& context) {
  if (!is_small(step.shape, context)) return false;
  const auto crosses = [&](const View* input) {
    return step.out.may_overlap(*input) && !step.out.is_aligned_with(*input);
  };
  SmallSweep sweep(step);
  if (std::ranges::any_of(step.inputs, crosses) || !sweep.prepare()) return false;
  check_options(context.settings,
                step.function == &copy_function ? Engine::array_copy : Engine::array_formula);
  return when_settled(step.inputs, step.out, context, [&] { sweep.run(context); });
}

bool try_small_copy(const View& from, const View& to, const Context& context) {
  const std::array views{&from, &to};
  if (!is_small(to.shape, context) || !are_on_host(views)) return false;
  const SmallStep step{&copy_function, to.dtype, std::span(views).first(1), to.shape, to};
  SmallSweep sweep(step);
  if (!sweep.prepare()) return false;
  sweep.run(context);
  return true;
}

// In BLAS's order of columns, the product is that of the transposes.
bool try_small_product(const View& a, const View& b, const View& out, const Context& context) {
  GemmForm form{.m = b.shape[1], .n = a.shape[0], .k = a.shape[1], .ldc = b.shape[1]};
  form.lda = leading_of(b, form.transpose_a);
  form.ldb = leading_of(a, form.transpose_b);
  if (!is_small(out.shape, context) || std::min({form.m, form.n, form.k}) < 2 ||
      form.k > std::min(most_blas_terms, blas_advantage * context.most_at_once / out.size()) ||
      form.lda == 0 || form.ldb == 0)
    return false;
  const auto multiply = [&]<class T>(T) {
    if constexpr (std::is_floating_point_v<T> || is_complex<T>) {
      const auto at = [](const View& view) { return reinterpret_cast<T*>(address_of(view)); };
      cpu::gemm(form, form.m, form.n, at(b), at(a), at(out), false);
      record_small_pass(context, (is_complex<T> ? 8 : 2) * form.m * form.n * form.k);
    }
  };
  const auto attempt = [&] {
    const cpu::BlasLease lease(1);
    return when_settled(std::array{&a, &b}, out, context,
                        [&] { visit_dtype(out.dtype, multiply); });
  };
  if (attempt()) return true;
  // A contraction would round differently, and wait for the operands all the same.
  std::ignore = Claim({{a}, {b}}, context);
  return attempt();
}

std::optional<Array> try_small_take(const View& table, const View& indices,
                                    const Context& context) {
  const bool has_numbers = indices.dtype == DType::int64 || indices.dtype == DType::int32;
  if (!table.base || !indices.base || !has_numbers || table.ndim() != 1 || indices.ndim() != 1 ||
      !is_small(indices.shape, context))
    return {};
  View out = new_view(indices.shape, table.dtype);
  bool fits = true;
  const auto gather = [&]<class T>(T) {
    const auto* from = reinterpret_cast<const T*>(address_of(table));
    const std::byte* numbers = address_of(indices);
    auto* to = reinterpret_cast<T*>(address_of(out));
    const Index extent = table.shape[0];
    for (Index i = 0; i < indices.shape[0] && fits; ++i) {
      const Index place = i * indices.strides[0];
      const Index at = indices.dtype == DType::int64
                           ? reinterpret_cast<const Index*>(numbers)[place]
                           : reinterpret_cast<const std::int32_t*>(numbers)[place];
      fits = at >= -extent && at < extent;
      if (fits) to[i] = from[(at < 0 ? at + extent : at) * table.strides[0]];
    }
  };
  if (!when_settled(std::array{&table, &indices}, out, context,
                    [&] { visit_dtype(table.dtype, gather); }) ||
      !fits)
    return {};
  record_small_pass(context, 0);
  return ArrayAccess::wrap(std::move(out));
}

void Array::read_element(std::span<const Index> index, void* element) const {
  const auto copy = [&](const std::byte* from) { std::memcpy(element, from, size_of(dtype())); };
  if (!try_element(*view_, index, false, copy)) element_of(*this, index).read({element, dtype()});
}

void Array::write_element(std::span<const Index> index, const void* element) const {
  const auto copy = [&](std::byte* to) { std::memcpy(to, element, size_of(dtype())); };
  if (!is_writable() || !try_element(*view_, index, true, copy))
    element_of(*this, index).assign(Array(dtype(), element));
}

}  // namespace einfold::arrays
