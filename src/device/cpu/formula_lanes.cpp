#include "device/cpu/formula_lanes.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/dtype.h"
#include "base/formula_math.h"
#include "device/cpu/isa.h"

namespace einfold::cpu {
namespace {

using formula::Instruction;
using formula::Op;
using formula::Type;
using formula::Word;
using Does = LaneStep::Does;

Index lane_vector_bytes() {
  const Index bytes = chosen_isa().vector_bytes;
#ifdef __x86_64__
  if (bytes == 64 && !__builtin_cpu_supports("avx512vl")) return 32;
#endif
  return bytes;
}

bool is_whole(DType dtype) { return dtype <= DType::uint64; }
bool is_whole(Type type) { return type <= Type::natural; }

DType widest_lanes(Type type) {
  if (is_whole(type)) return type == Type::natural ? DType::uint64 : DType::int64;
  return type == Type::single ? DType::float32 : DType::float64;
}

struct Bounds {
  Index low, high;

  bool covers(Bounds other) const { return low <= other.low && other.high <= high; }
  Bounds with(Bounds other) const { return {std::min(low, other.low), std::max(high, other.high)}; }
};

Bounds bounds_of(DType dtype) {
  if (dtype == DType::boolean) return {0, 1};
  if (!is_whole(dtype) || size_of(dtype) == 8) return {INT64_MIN, INT64_MAX};
  const Index count = Index{1} << (8 * size_of(dtype));
  return dtype >= DType::uint8 ? Bounds{0, count - 1} : Bounds{-count / 2, (count / 2) - 1};
}

DType narrowest_lanes(Type type, Bounds bounds) {
  using enum DType;
  if (type == Type::integer || (type == Type::natural && bounds.low >= 0)) {
    for (const DType dtype : {boolean, uint8, int8, uint16, int16, uint32, int32}) {
      if (bounds_of(dtype).covers(bounds)) return dtype;
    }
  }
  return widest_lanes(type);
}

// What one of the formula's registers holds: a constant, or lanes that give its value exactly.
// Lanes of bool are bytes of 0 or 1.
struct Held {
  int value = 0;
  DType dtype = DType::int64;
  std::optional<Word> constant{};

  Bounds bounds() const {
    const auto number = static_cast<Index>(constant.value_or(0));
    return constant ? Bounds{number, number} : bounds_of(dtype);
  }
};

// Steps first name values, each of which is written once. Values get their slots at the end.
class LaneCompiler {
 public:
  LaneCompiler(const formula::Sweep& sweep, bool folds_rows) : sweep_(sweep) {
    program_.folds_rows = folds_rows;
    program_.steps.reserve(2 * static_cast<size_t>(sweep.end));
    values_.reserve(3 * static_cast<size_t>(sweep.end));
    values_.push_back({.size = 8, .is_pinned = true});  // for the slots that a step does not use
  }

  LaneProgram compile() {
    for (at_ = 0; at_ < sweep_.folds; ++at_) translate(sweep_.code[at_]);
    for (; at_ < sweep_.results; ++at_) fold(sweep_.code[at_]);
    const int body_steps = count_of(program_.steps);
    const Index widest_in_body = widest_;
    for (; at_ < sweep_.end; ++at_) translate(sweep_.code[at_]);
    program_.steps.insert(program_.steps.begin(), setup_.begin(), setup_.end());
    program_.body = count_of(setup_);
    program_.results = program_.body + body_steps;
    program_.group = group_bytes / std::ranges::min(values_, {}, &Value::size).size;
    fuse_products();
    find_shortcuts();
    assign_slots();
    // Several registers should fit the first cache together.
    const Index bytes = block_bytes >> std::clamp(((program_.registers + 1) / 2) - 2, 0, 2);
    program_.block = bytes / (program_.folds_rows ? widest_in_body : widest_);
    return std::move(program_);
  }

 private:
  struct Value {
    Index size;
    bool is_pinned = false;  // an accumulator
    bool needs_every_lane = false;
    int constant = -1;
    int last_use = -1;
    int slot = 0;
  };
  struct Conversion {
    int value;
    DType from, to;
    int result;
  };

  Held held(std::uint8_t number) const {
    if (number < formula::first_constant) return registers_.at(number);
    return {.constant = sweep_.constants[number - formula::first_constant]};
  }

  int new_value(DType dtype) {
    widest_ = std::max(widest_, size_of(dtype));
    values_.push_back({size_of(dtype)});
    return count_of(values_) - 1;
  }

  int constant(Word word, Index size) {
    for (Index bits = 8 * size; bits < 64; bits *= 2)
      word = (word & ((Word{1} << bits) - 1)) * ((Word{1} << bits) + 1);
    auto& all = program_.constants;
    auto found = std::ranges::find(all, word, [](const auto& each) { return each.lanes[0]; });
    if (found == all.end()) (found = all.emplace(found))->lanes.fill(word);
    values_.push_back({.size = size, .constant = static_cast<int>(found - all.begin())});
    return count_of(values_) - 1;
  }

  LaneStep conversion(int value, DType from, DType to, int result) const {
    return {.in = {value, value, value, value},
            .out = {result},
            .loop = conversion_loop(from, to, vector_bytes_)};
  }

  int converted(int value, DType from, DType to) {
    for (const Conversion& known : conversions_) {
      if (known.value == value && known.from == from && known.to == to) return known.result;
    }
    conversions_.push_back({value, from, to, new_value(to)});
    program_.steps.push_back(conversion(value, from, to, conversions_.back().result));
    return conversions_.back().result;
  }

  // Between integers and floats a word keeps its bits, as in a partial result with a position.
  int in_lanes(const Held& word, DType dtype) {
    if (word.constant) return constant(*word.constant, size_of(dtype));
    if (size_of(word.dtype) == size_of(dtype)) return word.value;
    if (is_whole(word.dtype) && !is_whole(dtype)) dtype = DType::int64;
    return converted(word.value, word.dtype, dtype);
  }

  int in_every_lane(const Held& word, DType dtype) {
    int value = in_lanes(word, dtype);
    if (word.constant) value = converted(value, dtype, dtype);
    values_[value].needs_every_lane = true;
    return value;
  }

  Held truth_of(const Held& word) {
    const DType dtype = narrowest_lanes(Type::integer, word.bounds());
    if (dtype == DType::boolean) return word;
    const int value = in_lanes(word, dtype);
    const int zero = constant(0, size_of(dtype));
    program_.steps.push_back({.in = {value, zero, zero, zero},
                              .out = {new_value(DType::boolean)},
                              .loop = arithmetic_loop(Op::not_equal, dtype, vector_bytes_).loop});
    return {program_.steps.back().out[0], DType::boolean};
  }

  LaneStep move_of(const Instruction& in, DType dtype, bool has_parts) {
    const bool numbers = in.op == Op::position;
    program_.operands.at(in.b2) = {numbers ? 1 : size_of(sweep_.operands[in.b2].dtype),
                                   at_ >= sweep_.results};
    const Index size = size_of(dtype);
    return {.does = in.op == Op::store ? Does::store : Does::load,
            .op = in.op,
            .move = numbers ? position_loop(vector_bytes_)
                            : move_loop(size, has_parts, in.op == Op::load, vector_bytes_),
            .operand = in.b2,
            .offset = has_parts ? 0 : in.a2 * size,
            .size = size,
            .may_use_memory = !numbers && program_.operands.at(in.b2).unit == size};
  }

  void load(const Instruction& in) {
    const DType dtype =
        in.op == Op::position ? DType::int64 : real_type_of(sweep_.operands[in.b2].dtype);
    const Instruction& next = sweep_.code[at_ + 1];
    const bool has_parts = next.op == Op::load && next.b2 == in.b2 && next.a2 > in.a2;
    LaneStep step = move_of(in, dtype, has_parts);
    step.out = {new_value(dtype), has_parts ? new_value(dtype) : 0};
    program_.steps.push_back(step);
    Held word{step.out[0], dtype};
    if (dtype == DType::boolean) word = truth_of({word.value, DType::uint8});
    if (accumulator_of(dtype) != dtype)
      word = {converted(word.value, dtype, DType::float32), DType::float32};
    registers_.at(in.out) = word;
    if (has_parts) registers_.at(sweep_.code[at_++ + 1].out) = {step.out[1], dtype};
  }

  // Both parts of a complex element are stored, the real one first.
  void store(const Instruction& in) {
    const DType dtype = real_type_of(sweep_.operands[in.b2].dtype);
    const bool has_parts = dtype != sweep_.operands[in.b2].dtype;
    int value = in_every_lane(held(in.a), accumulator_of(dtype));
    if (accumulator_of(dtype) != dtype) value = converted(value, DType::float32, dtype);
    if (in.a2 == 0) real_part_ = value;
    if (has_parts && in.a2 == 0) return;
    program_.steps.push_back(move_of(in, dtype, has_parts));
    program_.steps.back().in = {real_part_, value};
  }

  // The narrow integer type to which the instructions from `at` on cut their argument. A mask does
  // that for unsigned types, and two shifts for signed ones.
  std::optional<DType> cut_at(int at) const {
    const Instruction& in = sweep_.code[at];
    if (in.type != Type::integer || (in.op != Op::shift_left && in.op != Op::bit_and)) return {};
    if (in.b < formula::first_constant) return {};
    const std::optional<Word> second = held(in.b).constant;
    const Instruction& next = sweep_.code[at + 1];
    const bool shifts_back = in.op == Op::shift_left && in.out == formula::passing &&
                             next.op == Op::shift_right && next.type == Type::integer &&
                             next.a == formula::passing && next.b == in.b;
    using enum DType;
    for (const auto& [with_sign, without] :
         {std::pair(int8, uint8), {int16, uint16}, {int32, uint32}}) {
      const Word spare_bits = 64 - (8 * size_of(without));
      if (shifts_back && second == spare_bits) return with_sign;
      if (in.op == Op::bit_and && second == ~Word{0} >> spare_bits) return without;
    }
    return {};
  }

  // Integer arithmetic whose result is cut at once can wrap in the narrow type itself.
  DType lanes_for(const Instruction& in, Op op, Bounds bounds) const {
    const bool stays_within = op == Op::select || (op >= Op::less && op <= Op::not_equal) ||
                              (op >= Op::minimum && op <= Op::shift_right && op != Op::shift_left);
    if (stays_within) return narrowest_lanes(in.type, bounds);
    if (in.type == Type::integer && in.out == formula::passing &&
        sweep_.code[at_ + 1].a == formula::passing) {
      const std::optional<DType> cut = cut_at(at_ + 1);
      if (cut && bounds_of(*cut).covers(bounds)) return *cut;
    }
    return widest_lanes(in.type);
  }

  static DType result_of(Op op, DType dtype) {
    if (op >= Op::less && op <= Op::signbit) return DType::boolean;
    if (op == Op::to_integer) return DType::int64;
    return op == Op::round_to_float16 || op == Op::round_to_bfloat16 ? DType::float32 : dtype;
  }

  void compute(const Instruction& in) {
    const bool is_complex = in.type == Type::complex;
    const std::array words{held(in.a), held(in.b), held(in.a2), held(in.b2)};
    const Bounds bounds = words[1].bounds().with(words[in.op == Op::select ? 2 : 0].bounds());
    const bool has_flags = is_whole(in.type) && Bounds{0, 1}.covers(bounds);
    const Op op = in.op == Op::multiply && has_flags ? Op::bit_and : in.op;
    DType dtype = lanes_for(in, op, bounds);
    Arithmetic arithmetic =
        arithmetic_loop(op, is_complex ? DType::complex128 : dtype, vector_bytes_);
    if (arithmetic.loop == nullptr) {
      dtype = widest_lanes(in.type);
      arithmetic.loop = compute_one_by_one;
    }
    LaneStep step{
        .op = op, .type = in.type, .loop = arithmetic.loop, .function = arithmetic.function};
    for (int i = 0; i < count_of(words); ++i) {
      step.in.at(i) = i == 0 && op == Op::select ? in_lanes(truth_of(words[0]), DType::boolean)
                                                 : in_lanes(words.at(i), dtype);
    }
    dtype = result_of(op, dtype);
    step.out = {new_value(dtype), is_complex ? new_value(dtype) : 0};
    program_.steps.push_back(step);
    if (arithmetic.correction != nullptr) {
      step.loop = arithmetic.correction;
      step.in[2] = std::exchange(step.out[0], new_value(dtype));
      program_.steps.push_back(step);
    }
    registers_.at(in.out) = {step.out[0], dtype};
    if (is_complex) registers_.at(in.out2) = {step.out[1], dtype};
  }

  // A single stands for a real as it is, until a reader needs the wider lanes.
  Held as_float(const Instruction& in) {
    const Held word = held(in.a);
    const DType from = narrowest_lanes(in.type, word.bounds());
    const DType to = in.op == Op::to_real ? DType::float64 : DType::float32;
    if (!word.constant && !is_whole(in.type) && word.dtype == DType::float32) return word;
    return {converted(in_lanes(word, from), from, to), to};
  }

  void translate(const Instruction& in) {
    if (in.op == Op::store) return store(in);
    if (in.op <= Op::position) return load(in);
    const Held word = held(in.a);
    if (in.op == Op::copy) {
      registers_.at(in.out) = word;
    } else if (in.op == Op::to_real || in.op == Op::to_single) {
      registers_.at(in.out) = as_float(in);
    } else if (const std::optional<DType> cut = word.constant ? std::nullopt : cut_at(at_)) {
      if (in.op == Op::shift_left) ++at_;
      registers_.at(sweep_.code[at_].out) = {in_lanes(word, *cut), *cut};
    } else {
      compute(in);
    }
  }

  // Replaces the identity in this register with lanes that start from the nearest value to it.
  int new_accumulator(std::uint8_t number, Type type, DType dtype) {
    Word identity = held(number).constant.value_or(0);
    const auto [low, high] = bounds_of(dtype);
    if (dtype == DType::float32) {
      identity = formula::to_word(static_cast<float>(formula::from_word<double>(identity)));
    } else if (size_of(dtype) < 8) {
      identity = type == Type::natural ? std::min<Word>(identity, high)
                                       : std::clamp(static_cast<Index>(identity), low, high);
    }
    values_.push_back({.size = size_of(dtype), .is_pinned = true});
    const int value = count_of(values_) - 1;
    setup_.push_back(conversion(constant(identity, size_of(dtype)), dtype, dtype, value));
    registers_.at(number) = {value, dtype};
    if (!program_.folds_rows || !is_whole(type)) widest_ = std::max(widest_, size_of(dtype));
    return value;
  }

  void fold(const Instruction& in) {
    if (in.type == Type::complex && in.op == Op::add) {
      fold({Op::add, Type::real, in.out, in.out, in.a, in.b, in.a, in.b});
      return fold({Op::add, Type::real, in.out2, in.out2, in.a2, in.b2, in.a2, in.b2});
    }
    const Held word = held(in.b);
    const bool is_complex = in.type == Type::complex;
    const bool has_position = in.op >= Op::first_least;
    const DType wide = widest_lanes(in.type);
    DType own = narrowest_lanes(in.type, word.bounds());
    if (in.type == Type::real && word.dtype == DType::float32) own = DType::float32;
    Op op = in.op;
    if (own == DType::boolean && op == Op::bit_and) op = Op::minimum;
    if (own == DType::boolean && op == Op::bit_or) op = Op::maximum;
    const bool chooses = has_position || op == Op::minimum || op == Op::maximum;
    const DType taken = chooses || (program_.folds_rows && op == Op::add) ? own : wide;

    LaneStep step{.op = op, .type = in.type};
    const int term = in_every_lane(word, taken);
    const int total = new_accumulator(in.out, in.type, chooses ? own : wide);
    step.in = {total, term, total, term};
    step.out = {total};
    if (is_complex || has_position) {
      const DType second = is_complex ? DType::float64 : DType::int64;
      step.in[3] = in_every_lane(held(in.b2), second);
      step.in[2] = step.out[1] = new_accumulator(in.out2, Type::integer, second);
    }
    if (program_.folds_rows) {
      step.does = Does::fold_rows;
      step.loop = row_fold_loop(op, is_complex ? DType::complex128 : taken, vector_bytes_);
    } else if (has_position) {
      step.loop = first_best_loop(op, taken, vector_bytes_);
    } else {
      step.loop = is_complex ? compute_one_by_one : arithmetic_loop(op, taken, vector_bytes_).loop;
    }
    program_.steps.push_back(step);
  }

  template <class Test>
  bool all_readers(int value, const Test& test) const {
    return std::ranges::all_of(program_.steps, [&](const LaneStep& step) {
      return std::ranges::count(step.in, value) == 0 || test(step);
    });
  }

  // A sum of products needs no lanes for the products.
  void fuse_products() {
    std::vector<LaneStep>& steps = program_.steps;
    if (!program_.folds_rows || program_.results - program_.body < 2) return;
    LaneStep& sum = steps[program_.results - 1];
    const LaneStep& product = steps[program_.results - 2];
    const auto [x, y] = std::pair(product.in[0], product.in[1]);
    if (sum.op != Op::add || product.op != Op::multiply || is_whole(product.type) ||
        sum.in[1] != product.out[0] || values_[x].constant >= 0 || values_[y].constant >= 0 ||
        !all_readers(product.out[0], [&](const LaneStep& step) { return &step == &sum; }))
      return;
    sum.loop = row_product_loop(widest_lanes(product.type), vector_bytes_);
    sum.in[1] = x;
    sum.in[3] = y;
    values_[x].needs_every_lane = values_[y].needs_every_lane = true;
    steps.erase(steps.begin() + --program_.results - 1);
  }

  // Lanes that stay in memory must have had their last reader before that memory is written.
  void find_shortcuts() {
    std::vector<LaneStep>& steps = program_.steps;
    std::array<int, formula::most_operands> stored_at;
    stored_at.fill(count_of(steps));
    for (int i = 0; i < count_of(steps); ++i) {
      for (const int value : steps[i].in) values_[value].last_use = i;
      if (steps[i].does == Does::store) stored_at.at(steps[i].operand) = i;
    }
    for (int i = 0; i < count_of(steps); ++i) {
      LaneStep& step = steps[i];
      const Value& result = values_[step.out[0]];
      if (step.does == Does::load) {
        step.may_use_memory = step.may_use_memory && result.last_use <= stored_at.at(step.operand);
        step.may_be_uniform = !result.needs_every_lane && !values_[step.out[1]].needs_every_lane;
        step.feeds_only_rows = program_.folds_rows && step.out[1] == 0 &&
                               all_readers(step.out[0], [](const LaneStep& each) {
                                 return each.does == Does::fold_rows;
                               });
        step.gives_row_positions = step.feeds_only_rows && step.op == Op::position &&
                                   all_readers(step.out[0], [&](const LaneStep& each) {
                                     return each.op >= Op::first_least && each.in[1] != step.out[0];
                                   });
      } else if (step.does == Does::compute && !result.is_pinned && step.out[1] == 0 &&
                 i + 1 < count_of(steps)) {
        const LaneStep& next = steps[i + 1];
        step.may_use_memory =
            next.does == Does::store && next.may_use_memory && next.in[0] == step.out[0];
      }
    }
  }

  // A result never takes the register of one of its arguments, which may be narrower.
  void assign_slots() {
    std::vector<int> free;
    int& registers = program_.registers = 1;
    for (int i = 0; i < count_of(program_.steps); ++i) {
      const LaneStep& step = program_.steps[i];
      for (const int value : step.out) {
        if (value == 0 || values_[value].slot != 0) continue;
        if (free.empty()) free.push_back(registers++);
        values_[value].slot = free.back();
        free.pop_back();
      }
      for (const int value :
           {step.in[0], step.in[1], step.in[2], step.in[3], step.out[0], step.out[1]}) {
        Value& each = values_[value];
        if (each.is_pinned || each.constant >= 0 || each.last_use > i) continue;
        free.push_back(each.slot);
        each.last_use = INT32_MAX;
      }
    }
    const auto slot_of = [&](int value) {
      return values_[value].constant >= 0 ? registers + values_[value].constant
                                          : values_[value].slot;
    };
    for (LaneStep& step : program_.steps) {
      std::ranges::transform(step.in, step.in.begin(), slot_of);
      std::ranges::transform(step.out, step.out.begin(), slot_of);
    }
  }

  const formula::Sweep& sweep_;
  const Index vector_bytes_ = lane_vector_bytes();
  LaneProgram program_;
  std::vector<LaneStep> setup_;
  std::vector<Value> values_;
  std::vector<Conversion> conversions_;
  std::array<Held, formula::first_constant> registers_{};
  int at_ = 0;
  int real_part_ = 0;
  Index widest_ = 1;
};

}  // namespace

LaneProgram compile_lanes(const formula::Sweep& sweep, bool folds_rows) {
  return LaneCompiler(sweep, folds_rows).compile();
}

}  // namespace einfold::cpu
