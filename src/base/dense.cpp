#include "base/dense.h"

#include <algorithm>

#include "base/text.h"

namespace einfold {

BlasForm blas_form(const DenseOperand& operand) {
  // The leading dimension, or 0 if BLAS cannot take this layout. An extent of 1 allows any stride.
  const auto leading = [](Index length, Index step, Index lines, Index pitch) -> Index {
    if (length > 1 && step != 1) return 0;
    if (lines <= 1) return std::max<Index>(length, 1);
    return pitch >= length ? pitch : 0;
  };
  const Index by_columns =
      leading(operand.rows, operand.row_stride, operand.columns, operand.column_stride);
  const Index by_rows =
      leading(operand.columns, operand.column_stride, operand.rows, operand.row_stride);
  if (by_columns > 0 && !operand.conjugated) return {BlasForm::plain, by_columns};
  if (by_rows == 0) return {BlasForm::impossible, 0};
  const bool is_adjoint = operand.conjugated || kind_of(operand.dtype) != Kind::complex;
  return {is_adjoint ? BlasForm::adjoint : BlasForm::transpose, by_rows};
}

DenseCall with_dense_rows(DenseCall call, size_t lead) {
  const DenseOperand& main = call.operands[lead];
  const bool is_row = main.rows == 1;
  if (main.columns == 1 || (!is_row && std::abs(main.row_stride) <= std::abs(main.column_stride)))
    return call;
  for (size_t i = lead; i < 3; ++i) {
    std::swap(call.operands[i].rows, call.operands[i].columns);
    std::swap(call.operands[i].row_stride, call.operands[i].column_stride);
  }
  call.part = transposed(call.part);
  return call;
}

std::string describe(const DenseCall& call) {
  constexpr std::array names{
      "gemm",     "herk",       "trsm",          "trmm",        "combine",        "measure",
      "admit",    "swap_rows",  "potrf",         "getrf",       "getrs",          "geqrf",
      "orgqr",    "eigh",       "fast svd",      "safe svd",    "band panel",     "chase",
      "unchase",  "secular",    "merge vectors", "undeflate",   "small Cholesky", "small solve",
      "small QR", "small eigh", "small svd",     "block Jacobi"};
  const auto index = static_cast<size_t>(call.routine);
  const DenseOperand& first = call.operands[0];
  return concat(index < names.size() ? names[index] : concat("routine ", index), " of ",
                call.members > 1 ? concat(call.members, " times ") : "", first.rows, "x",
                first.columns, " ", name_of(first.dtype));
}

}  // namespace einfold
