// The routines of base/dense.h that cuBLAS has.
#include <cublas_v2.h>

#include <complex>

#include "base/size_refusal.h"
#include "gpu/dense.h"

namespace einfold::gpu {
namespace {

// A complex factor also serves as a real one of its precision.
class Factor {
 public:
  Factor(const std::array<double, 2>& parts, DType dtype)
      : wide_(parts[0], parts[1]),
        narrow_(wide_),
        is_wide_(real_type_of(dtype) == DType::float64) {}
  const void* address() const { return is_wide_ ? static_cast<const void*>(&wide_) : &narrow_; }

 private:
  alignas(16) std::complex<double> wide_;
  alignas(8) std::complex<float> narrow_;
  bool is_wide_;
};

// A routine's four versions differ only in what their pointers point to, so the arguments' own
// types give its signature. Each must be exactly that of cublas_api.h.
struct Caller {
  cublasHandle_t handle;
  DType dtype;

  template <class... Arguments>
  void operator()(std::string_view name, Arguments... arguments) const {
    const char letter = "SDCZ"[static_cast<int>(dtype) - EINFOLD_FLOAT32];
    const bool is_symmetric = name.starts_with("he") && kind_of(dtype) != Kind::complex;
    const std::string symbol =
        concat("cublas", letter, is_symmetric ? "sy" : "", name.substr(is_symmetric ? 2 : 0));
    using Function = cublasStatus_t (*)(cublasHandle_t, Arguments...);
    check_blas(blas_library().find<Function>(symbol.c_str())(handle, arguments...), symbol);
  }
};

cublasOperation_t operation_of(const DenseOperand& operand) {
  const BlasForm::Operation operation = blas_form(operand).operation;
  if (operation == BlasForm::plain) return CUBLAS_OP_N;
  const bool conjugates = operation == BlasForm::adjoint && kind_of(operand.dtype) == Kind::complex;
  return conjugates ? CUBLAS_OP_C : CUBLAS_OP_T;
}

cublasFillMode_t triangle_of(Part part) {
  return part == Part::lower ? CUBLAS_FILL_MODE_LOWER : CUBLAS_FILL_MODE_UPPER;
}

Index leading(const DenseOperand& operand) { return blas_form(operand).leading; }

// The batched factorizations take ints.
int narrow(Index value) {
  if (value > INT32_MAX)
    throw SizeRefusal("cuBLAS's batched routines take no size above 2^31 - 1.");
  return static_cast<int>(value);
}

void factor_batch(const Caller& blas, const DenseCall& call, cudaStream_t stream) {
  const DenseOperand& a = call.operands[0];
  const int count = narrow(call.members);
  void** matrices = address_table(call, 0, 0, stream);
  int refused = 0;
  if (call.routine == Dense::getrf) {
    blas("getrfBatched", narrow(a.rows), matrices, narrow(leading(a)), call.operands[2].data,
         call.operands[1].data, count);
  } else if (call.routine == Dense::getrs) {
    blas("getrsBatched", CUBLAS_OP_N, narrow(a.rows), narrow(a.columns),
         address_table(call, 1, 1, stream), narrow(leading(call.operands[1])),
         call.operands[2].data, matrices, narrow(leading(a)), &refused, count);
  } else {
    blas("geqrfBatched", narrow(a.rows), narrow(a.columns), matrices, narrow(leading(a)),
         address_table(call, 2, 1, stream), &refused, count);
  }
  if (refused != 0) fail_internal("cuBLAS refused argument ", -refused);
}

}  // namespace

bool is_batched_by_blas(const DenseCall& call) {
  const DenseOperand& first = call.operands[0];
  // On an H100, the batched QR takes as long as that of one member for each 1000 elements of it.
  const bool has_batched_form =
      call.routine == Dense::trsm || call.routine == Dense::getrs ||
      (call.routine == Dense::geqrf && 1000 * call.members >= first.rows * first.columns) ||
      (call.routine == Dense::getrf && first.rows == first.columns);
  return has_batched_form && is_small_batch(call);
}

void run_blas(Queue& queue, const DenseCall& call) {
  const Caller blas{queue.blas.handle(queue.stream), call.dtype()};
  if (call.routine > Dense::trmm) return factor_batch(blas, call, queue.stream);
  const DenseOperand& c = call.operands[0];
  const DenseOperand& a = call.operands[1];
  const DenseOperand& b = call.operands[2];
  const Factor alpha(call.alpha, c.dtype);
  const Factor beta(call.beta, c.dtype);
  const cublasSideMode_t side = call.right ? CUBLAS_SIDE_RIGHT : CUBLAS_SIDE_LEFT;
  const auto triangular = [&](std::string_view name, auto triangle, auto target, auto... rest) {
    const Part stored = operation_of(a) == CUBLAS_OP_N ? call.part : transposed(call.part);
    blas(name, side, triangle_of(stored), operation_of(a),
         call.unit_diagonal ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT, c.rows, c.columns,
         alpha.address(), triangle, leading(a), target, leading(c), rest...);
  };
  if (call.routine == Dense::gemm && call.members > 1) {
    return blas("gemmStridedBatched_64", operation_of(a), operation_of(b), c.rows, c.columns,
                a.columns, alpha.address(), a.data, leading(a), a.member_stride, b.data, leading(b),
                b.member_stride, beta.address(), c.data, leading(c), c.member_stride, call.members);
  }
  if (is_batched_by_blas(call)) {
    return triangular("trsmBatched_64", address_table(call, 1, 1, queue.stream),
                      address_table(call, 0, 0, queue.stream), call.members);
  }
  for (Index member = 0; member < call.members; ++member) {
    const auto at = [&](const DenseOperand& operand) {
      return operand.member<std::byte>(member * size_of(operand.dtype));
    };
    switch (call.routine) {
      case Dense::gemm:
        blas("gemm_v2_64", operation_of(a), operation_of(b), c.rows, c.columns, a.columns,
             alpha.address(), at(a), leading(a), at(b), leading(b), beta.address(), at(c),
             leading(c));
        break;
      case Dense::herk:
        blas("herk_v2_64", triangle_of(call.part), operation_of(a), c.rows, a.columns,
             alpha.address(), at(a), leading(a), beta.address(), at(c), leading(c));
        break;
      case Dense::trsm: triangular("trsm_v2_64", at(a), at(c)); break;
      default: triangular("trmm_v2_64", at(a), at(c), at(c), leading(c));
    }
  }
}

}  // namespace einfold::gpu
