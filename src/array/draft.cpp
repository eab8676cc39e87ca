#include "array/draft.h"

#include <algorithm>
#include <bit>
#include <ranges>

namespace einfold::arrays {

using formula::Op;
using formula::Type;

Draft::Name Draft::constant(formula::Word word) {
  auto found = std::ranges::find(constants_, word);
  if (found == constants_.end()) found = constants_.insert(found, word);
  return -1 - static_cast<int>(found - constants_.begin());
}

Draft::Name Draft::emit(Op op, Type type, Name a, Name b, Name a2) {
  lines_.push_back({section, op, type, {a, b, a2, b}, {words_, words_}});
  return words_++;
}

Draft::Names Draft::emit_pair(Op op, Type type, Names a, Names b) {
  lines_.push_back(
      {section, op, type, {a.first, b.first, a.second, b.second}, {words_, words_ + 1}});
  words_ += 2;
  return lines_.back().out;
}

Draft::Name Draft::load(Op op, Type type, int operand, int part) {
  const Name none = constant(0);
  lines_.push_back({section, op, type, {none, none, none, none}, {words_, words_}, operand, part});
  return words_++;
}

void Draft::store(Type type, Name word, int operand, int part) {
  if (word < 0) word = emit(Op::copy, type, word);
  lines_.push_back(
      {section, Op::store, type, {word, word, word, word}, {words_, words_}, operand, part});
  ++words_;
}

void Draft::fold(Op op, Type type, Names accumulator, Names value) {
  lines_.push_back({Section::folds,
                    op,
                    type,
                    {accumulator.first, value.first, accumulator.second, value.second},
                    accumulator});
}

// In the order of the sections, and without those whose words are never stored.
std::vector<Draft::Line> Draft::needed_lines() const {
  std::vector<Line> sorted = lines_;
  if (!std::ranges::is_sorted(sorted, {}, &Line::section))
    std::ranges::stable_sort(sorted, {}, &Line::section);
  std::vector<bool> is_read(words_);
  auto first = sorted.end();
  for (const Line& line : std::views::reverse(sorted)) {
    if (line.op != Op::store && !is_read[line.out.first] && !is_read[line.out.second]) continue;
    for (const Name word : line.in) {
      if (word >= 0) is_read[word] = true;
    }
    *--first = line;
  }
  sorted.erase(sorted.begin(), first);
  return sorted;
}

// A result never takes the register of one of its arguments, which may be narrower.
bool Draft::assemble(formula::Sweep& sweep) const {
  const std::vector<Line> lines = needed_lines();
  if (count_of(lines) > formula::most_instructions ||
      count_of(constants_) > formula::most_constants) {
    return false;
  }
  std::vector<int> last_use(words_, -1);
  for (int i = 0; i < count_of(lines); ++i) {
    for (const Name word : lines[i].in) {
      // max() keeps the mark set below: an accumulator stays live to the end of the formula.
      if (word >= 0) last_use[word] = std::max(last_use[word], i);
    }
    if (lines[i].section == Section::setup) last_use[lines[i].out.first] = count_of(lines);
  }
  std::vector<std::uint8_t> registers(words_);
  const auto number = [&](Name word) -> std::uint8_t {
    return word >= 0 ? registers[word] : formula::first_constant - 1 - word;
  };
  std::uint64_t taken = 0;
  sweep.registers = sweep.body = sweep.folds = sweep.results = 0;
  for (int i = 0; i < count_of(lines); ++i) {
    const Line& line = lines[i];
    const auto [out, out2] = line.out;
    const auto take = [&](Name word) {
      registers[word] = std::countr_one(taken);
      taken |= std::uint64_t{1} << registers[word];
      sweep.registers = std::max(sweep.registers, registers[word] + 1);
    };
    if (line.op == Op::store || line.section == Section::folds) {
      // Stores and folds define no new word, so they need no register.
    } else if (out == out2 && last_use[out] == i + 1) {
      registers[out] = formula::passing;
    } else {
      take(out);
      if (out2 != out) take(out2);
    }
    if (sweep.registers > formula::most_registers) return false;
    sweep.code[i] = {line.op,
                     line.type,
                     number(out),
                     number(out2),
                     number(line.in[0]),
                     number(line.in[1]),
                     number(line.in[2]),
                     number(line.in[3])};
    if (line.op <= Op::position) {
      sweep.code[i].a2 = line.part;
      sweep.code[i].b2 = line.operand;
    }
    for (const Name word : {line.in[0], line.in[1], line.in[2], line.in[3], out, out2}) {
      const bool is_own = word >= 0 && (word != out || line.op != Op::store);
      if (is_own && last_use[word] <= i) taken &= ~(std::uint64_t{1} << registers[word]);
    }
    if (line.section < Section::body) sweep.body = i + 1;
    if (line.section < Section::folds) sweep.folds = i + 1;
    if (line.section < Section::results) sweep.results = i + 1;
  }
  sweep.end = count_of(lines);
  sweep.constant_count = count_of(constants_);
  std::ranges::copy(constants_, std::begin(sweep.constants));
  return true;
}

Index operation_count(const formula::Sweep& sweep) {
  return std::count_if(sweep.code + sweep.body, sweep.code + sweep.results,
                       [](const formula::Instruction& each) { return each.op > Op::copy; });
}

}  // namespace einfold::arrays
