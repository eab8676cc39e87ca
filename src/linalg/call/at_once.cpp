#include "linalg/call/at_once.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "device/cpu/dense.h"
#include "linalg/call/task.h"
#include "linalg/input.h"
#include "linalg/routine_model.h"
#include "linalg/routines.h"
#include "runtime/aliasing.h"

namespace einfold::linalg {
namespace {

// An SVD of this order takes 30 times as long as the set-up of factorize(), and under 2 MiB.
constexpr Index longest_side_at_once = 96;
constexpr Index most_bytes_at_once = 2 * MiB;

bool suits_at_once(const Tensor& a, std::span<const Tensor> results) {
  const auto is_plain = [](const Tensor& tensor) {
    return tensor.place == Place::host && !tensor.conjugated && tensor.data != nullptr &&
           reinterpret_cast<Index>(tensor.data) % alignment_of(tensor) == 0;
  };
  const auto [shorter, longer] = std::minmax(a.shape[0], a.shape[1]);
  if (shorter == 0 || longer > longest_side_at_once || !is_plain(a) ||
      a.dtype != results.front().dtype || !std::ranges::all_of(results, is_plain)) {
    return false;
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const Tensor& result = results[i];
    const auto meets = [&](const Tensor& other) {
      return spans_overlap(result.data, byte_span(result), other.data, byte_span(other)) ||
             maps_file_of(result, other);
    };
    if (meets(a) || std::ranges::any_of(results.first(i), meets)) return false;
  }
  return true;
}

// A vector becomes a column.
Matrix matrix_of(const Tensor& tensor) {
  const bool is_vector = tensor.shape.size() == 1;
  const Index columns = is_vector ? 1 : tensor.shape[1];
  // NOLINTNEXTLINE(*-const-cast): only the results are written
  void* data = const_cast<void*>(tensor.data);
  Matrix matrix = host_matrix(data, tensor.dtype, tensor.shape[0], columns);
  matrix.strides[0] = tensor.strides.empty() ? columns : tensor.strides.front();
  matrix.strides[1] = tensor.strides.empty() ? 1 : tensor.strides.back();
  return matrix;
}

void copy_columns(const Matrix& from, const Matrix& to) {
  const cpu::RowConverter convert = cpu::row_converter(from.dtype, to.dtype);
  const Index from_step = from.column_stride() * size_of(from.dtype);
  const Index to_step = to.column_stride() * size_of(to.dtype);
  const std::byte* source = from.storage.memory;
  std::byte* target = to.storage.memory;
  for (Index j = 0; j < to.columns(); ++j)
    convert(source + (j * from_step), from.row_stride(), target + (j * to_step), to.row_stride(),
            to.rows());
}

// Whether a dense matrix is finite, not zero, and in the range of `dtype` that needs no scaling.
bool is_well_scaled(const Matrix& a, DType dtype) {
  const auto squares = [&]<class Real>(const Real* parts) {
    return std::transform_reduce(parts, parts + (a.bytes() / Index{sizeof(Real)}), parts, Real{});
  };
  const double norm =
      std::sqrt(real_type_of(a.dtype) == DType::float32 ? squares(a.data<float>())
                                                        : squares(a.data<double>()));
  return std::isnormal(norm) && factor_for(norm, dtype) == 1;
}

// Column-major copies and LAPACK's workspace, in one block.
class AtOnce {
 public:
  AtOnce(const Matrix& a, const Machine& machine)
      : a_(a),
        machine_(machine),
        dtype_(a.elements() <= most_widened_elements ? double_type_of(a.dtype) : a.dtype) {}

  // Of a matrix that is not wide.
  std::optional<Usage> svd(const Matrix& u, const Matrix& s, const Matrix& vh) {
    const Index n = a_.columns();
    std::array own{dense(a_.rows(), n), dense(n, 1, real_type_of(dtype_)), dense(a_.rows(), n),
                   dense(n, n)};
    auto& [work, own_s, own_u, own_vh] = own;
    const auto call = [&] { return call_of(Dense::svd_fast, {work, own_s, own_u, own_vh}); };
    if (!load(own, cpu::dense_workspace(call())) || !run(call(), work, 14)) return std::nullopt;
    copy_columns(own_u, u);
    copy_columns(own_s, s);
    copy_columns(own_vh, vh);
    usage_.methods = {"divide and conquer SVD"};
    return std::move(usage_);
  }

  std::optional<Usage> qr(const Matrix& q, const Matrix& r) {
    std::array own{dense(a_.rows(), a_.columns()), dense(r.rows(), 1)};
    auto& [work, tau] = own;
    const auto reflect = [&] { return call_of(Dense::geqrf, {work, tau}); };
    const auto expand = [&] {
      return call_of(Dense::orgqr, {work.column_range(0, r.rows()), tau});
    };
    if (!load(own, std::max(cpu::dense_workspace(reflect()), cpu::dense_workspace(expand()))))
      return std::nullopt;
    run(reflect(), work, 2);
    copy_columns(work, r);
    const Index size = size_of(r.dtype);
    for (Index j = 0; j < r.rows(); ++j) {
      std::byte* column = r.storage.memory + (j * r.column_stride() * size);
      for (Index i = j + 1; i < r.rows(); ++i)
        std::memset(column + (i * r.row_stride() * size), 0, size);
    }
    run(expand(), work.column_range(0, r.rows()), 2);
    copy_columns(work, q);
    usage_.methods = {"Householder QR"};
    return std::move(usage_);
  }

 private:
  // Its storage follows in load().
  Matrix dense(Index rows, Index columns, std::optional<DType> dtype = std::nullopt) {
    const Matrix matrix(Storage{}.advanced(bytes_), dtype.value_or(dtype_), rows, columns);
    bytes_ += round_up(matrix.bytes(), Stack::alignment);
    return matrix;
  }

  // The status goes after the first operand.
  DenseCall call_of(Dense routine, std::initializer_list<Matrix> operands) {
    DenseCall call{.routine = routine, .vectors = true, .threads = machine_.threads};
    std::ranges::transform(operands, call.operands.begin() + 1, &Matrix::operand);
    call.operands[0] = std::exchange(call.operands[1], {&status_, 1, 1, 1, 1, 0, DType::int32});
    return call;
  }

  // Places the matrices, and copies the operand to the first. False if that needs scaling.
  bool load(std::span<Matrix> own, Index workspace_bytes) {
    const Index total = bytes_ + workspace_bytes;
    block_ = Block({}, {total, machine_.host_budget, most_bytes_at_once});
    usage_.hold(DeviceId{}, total);
    for (Matrix& matrix : own) matrix.storage = {block_.data() + matrix.storage.file_offset};
    copy_columns(a_, own.front());
    return is_well_scaled(own.front(), a_.dtype);
  }

  // `eliminations` counts the flops, as in linalg/routines.cpp.
  bool run(DenseCall call, const Matrix& first, double eliminations) {
    call.workspace = block_.data() + bytes_;
    cpu::run_dense(call);
    const double flops = eliminations * elimination_flops(first) * (first.is_complex() ? 4 : 1);
    usage_.flops += flops;
    usage_.estimated_seconds += routine_seconds(call, first, flops, machine_.rates, true);
    return status_ == 0;
  }

  Matrix a_;
  const Machine& machine_;
  DType dtype_;  // of the arithmetic
  Index bytes_ = 0;
  Block block_;
  std::int32_t status_ = 0;
  Usage usage_{{}, {DeviceId{}.name()}};
};

}  // namespace

std::optional<Usage> factor_at_once(Operation operation, const Tensor& a,
                                    std::span<const Tensor> results, const Machine& machine) {
  if (!machine.is_cpu() || !suits_at_once(a, results)) return std::nullopt;
  const Matrix matrix = matrix_of(a);
  const Matrix left = matrix_of(results.front());
  const Matrix right = matrix_of(results.back());
  if (operation == Operation::qr) return AtOnce(matrix, machine).qr(left, right);
  const Matrix values = matrix_of(results[1]);
  return matrix.rows() < matrix.columns()
             ? AtOnce(matrix.t(), machine).svd(right.t(), values, left.t())
             : AtOnce(matrix, machine).svd(left, values, right);
}

}  // namespace einfold::linalg
