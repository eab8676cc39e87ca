// A formula in SSA form: each word (a value) is assigned once, and has no register yet.
#pragma once

#include "array/view.h"
#include "base/formula.h"

namespace einfold::arrays {

class Draft {
 public:
  enum class Section : std::uint8_t { setup, body, folds, results };

  // Words are numbered from 0, and constants from -1 downward.
  using Name = int;
  using Names = std::pair<Name, Name>;

  Section section = Section::body;  // where the next instructions go

  Name constant(formula::Word word);
  Name emit(formula::Op op, formula::Type type, Name a, Name b, Name a2);
  Name emit(formula::Op op, formula::Type type, Name a, Name b) { return emit(op, type, a, b, a); }
  Name emit(formula::Op op, formula::Type type, Name a) { return emit(op, type, a, a, a); }
  Names emit_pair(formula::Op op, formula::Type type, Names a, Names b);

  Name load(formula::Op op, formula::Type type, int operand, int part);
  void store(formula::Type type, Name word, int operand, int part);

  // accumulator = op(accumulator, value). Single words are given twice.
  void fold(formula::Op op, formula::Type type, Names accumulator, Names value);

  // Fills in the code and the constants. False if they do not fit a sweep.
  bool assemble(formula::Sweep& sweep) const;

 private:
  struct Line {
    Section section;
    formula::Op op;
    formula::Type type;
    std::array<Name, 4> in;  // a, b, a2, b2
    Names out;               // the same twice, for one word
    int operand = 0;
    int part = 0;
  };

  std::vector<Line> needed_lines() const;

  std::vector<Line> lines_;
  std::vector<formula::Word> constants_;
  int words_ = 0;
};

// The instructions at each position that compute, and do not just move a word.
Index operation_count(const formula::Sweep& sweep);

}  // namespace einfold::arrays
