// NumPy's arrays, within the budgets: each is stored on a GPU, in host memory or in a scratch file,
// and may be larger than any one of them. See docs/arrays.md.
//
//   const Array x = arrays::load("x.npy");
//   const double norm = std::sqrt(reduce(Reduction::sum, x * x).item<double>());
//
// Operations are put off until a value is needed, and then run in as few passes as they can. Any
// thread may use any array. With the option comm, which is "world" under a launcher, all ranks make
// the same calls. Failures throw einfold::Error.
#pragma once

#include <complex>
#include <optional>
#include <type_traits>

#include "einfold/linalg.hpp"

namespace einfold::arrays {

using Extents = std::vector<std::int64_t>;

// An index, an axis or a number that is out of its range.
class EINFOLD_API RangeError : public Error {
 public:
  enum class Of : std::uint8_t { index, axis, integer };

  RangeError(Of of, const std::string& message) : Error(EINFOLD_ERROR_VALUE, message), of_(of) {}
  Of of() const { return of_; }

 private:
  Of of_;
};

// Sets the options of this thread's array operations, until the Scope is destroyed.
class EINFOLD_API Scope {
 public:
  struct State {
    Options options{};
    std::function<bool()> should_stop{};
    // Called before apply(), assign(), a reduction, a product or the access to one element turns
    // from brief work to work that may be long or wait for another thread.
    std::function<void()> before_waiting{};
  };

  explicit Scope(Options options, std::function<bool()> should_stop = {});
  explicit Scope(std::shared_ptr<const State> state);  // for a caller that enters it often
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

  const Options& options() const { return state_->options; }
  const std::function<bool()>& should_stop() const { return state_->should_stop; }
  const std::shared_ptr<const State>& state() const { return state_; }

 private:
  std::shared_ptr<const State> state_;
  const Scope* outer_;
};

// One entry of an index, with Python's meaning.
struct Slice {
  enum class Kind : std::uint8_t { range, element, new_axis };

  std::optional<std::int64_t> start{};
  std::optional<std::int64_t> stop{};
  std::int64_t step = 1;
  Kind kind = Kind::range;

  static Slice at(std::int64_t index) { return {.start = index, .kind = Kind::element}; }
  static Slice new_axis() { return {.kind = Kind::new_axis}; }
};

struct View;

// A handle: copies and views of it share its elements.
class EINFOLD_API Array {
 public:
  // A number takes the type of the array that it meets, as a Python number does in NumPy 2.
  template <class T>
    requires std::is_arithmetic_v<T>
  Array(T number) : Array(weak(number)) {}
  Array(std::complex<double> number) : Array(DType::complex128, &number, true) {}
  Array(DType dtype, const void* number, bool is_weak = false);

  DType dtype() const;
  const Extents& shape() const;
  const Extents& strides() const;  // in elements
  int rank() const { return static_cast<int>(shape().size()); }
  std::int64_t size() const;
  bool is_writable() const;
  bool may_overlap(const Array& other) const;

  // The place and the device ordinal where the elements are stored, once they are computed.
  // If they are on several GPUs, that is the first of gpus().
  std::pair<Place, int> home() const;
  std::vector<int> gpus() const;  // the ordinals of those that hold it, or the array that it views

  // Views. reshape() copies where NumPy's does, and one of its extents may be -1.
  Array operator[](const std::vector<Slice>& index) const;
  Array reshape(Extents shape) const;
  Array transpose(const std::vector<int>& axes) const;
  Array broadcast_to(const Extents& shape) const;
  Array diagonal(std::int64_t offset = 0, int first_axis = 0, int second_axis = 1) const;
  // Read-only. `axis` counts the windows of that length along it, and a new last axis is within
  // one.
  Array windows(std::int64_t length, int axis) const;
  Array real() const;
  Array imag() const;

  Array astype(DType dtype) const;  // always a copy

  // The value is broadcast and cast. It may overlap this array.
  void assign(const Array& value) const;

  // Copies the elements to memory of the same shape and of any type, or to this rank's block of it.
  void read(const Tensor& target) const;

  // One element of dtype(), by a number for each axis.
  void read_element(std::span<const std::int64_t> index, void* element) const;
  void write_element(std::span<const std::int64_t> index, const void* element) const;

  // Throws unless the host has enough free memory for a copy of the whole array.
  void check_gather() const;

  template <class T>
  T item() const {
    auto value = static_cast<std::conditional_t<std::is_integral_v<T>, std::int64_t, double>>(0);
    reshape({}).read({&value, std::is_integral_v<T> ? DType::int64 : DType::float64});
    return static_cast<T>(value);
  }

  // Moves the elements into one block of GPU or host memory, and returns a view that is valid while
  // any handle lives. Later operations on this array finish before they return.
  Tensor share() const;

 private:
  friend struct ArrayAccess;
  explicit Array(std::shared_ptr<const View> view) : view_(std::move(view)) {}

  template <class T>
  static Array weak(T number) {
    using Whole = std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>;
    if constexpr (std::is_same_v<T, bool>) {
      return {DType::boolean, &number, true};
    } else if constexpr (std::is_integral_v<T>) {
      const Whole whole = number;
      return {std::is_signed_v<T> ? DType::int64 : DType::uint64, &whole, true};
    } else {
      const double real = number;
      return {DType::float64, &real, true};
    }
  }

  std::shared_ptr<const View> view_;
};

EINFOLD_API Array empty(const Extents& shape, DType dtype = DType::float64);
EINFOLD_API Array full(const Extents& shape, const Array& value, DType dtype = DType::float64);

// 0, 1, 2, ... in C order, as int64. It is read-only, and takes no memory.
EINFOLD_API Array positions(const Extents& shape);

// A copy of a tensor in memory, which may be in blocks on the ranks.
EINFOLD_API Array from_tensor(const Tensor& tensor);

// Wraps the caller's memory, which `keeper` keeps alive. Operations on the array are not deferred.
EINFOLD_API Array borrow(const Tensor& tensor, std::shared_ptr<void> keeper = {},
                         bool is_writable = true);

// By default a .npy file is copied if it fits in memory, and else left where it is until the array
// is first written. `read` always leaves it, and `update` writes to it. Other formats are copied.
enum class FileMode : std::uint8_t { copy, read, update };
EINFOLD_API Array load(const std::string& path, FileMode mode = FileMode::copy);
EINFOLD_API void save(const std::string& path, const Array& array);

// An elementwise function by its name in NumPy, such as "exp", "less" or "where".
EINFOLD_API Array apply(std::string_view function, const std::vector<Array>& operands);
EINFOLD_API void apply(std::string_view function, const std::vector<Array>& operands,
                       const Array& out);
EINFOLD_API std::vector<std::pair<std::string_view, int>> functions();  // with their arities

// The type to which NumPy's rules promote these operands.
EINFOLD_API DType result_type(const std::vector<Array>& operands);

inline Array operator+(const Array& a, const Array& b) { return arrays::apply("add", {a, b}); }
inline Array operator-(const Array& a, const Array& b) { return arrays::apply("subtract", {a, b}); }
inline Array operator*(const Array& a, const Array& b) { return arrays::apply("multiply", {a, b}); }
inline Array operator/(const Array& a, const Array& b) { return arrays::apply("divide", {a, b}); }
inline Array operator<(const Array& a, const Array& b) { return arrays::apply("less", {a, b}); }
inline Array operator>(const Array& a, const Array& b) { return arrays::apply("greater", {a, b}); }
inline Array operator-(const Array& a) { return arrays::apply("negative", {a}); }

enum class Reduction : std::uint8_t { sum, prod, min, max, all, any, argmin, argmax, mean };

struct Over {
  std::optional<std::vector<int>> axes{};  // all of them if not given
  bool keep_axes = false;
  std::optional<DType> dtype{};  // of a sum, a product or a mean
};

// Over several axes, argmin and argmax count positions in C order.
EINFOLD_API Array reduce(Reduction reduction, const Array& array, const Over& over = {});
EINFOLD_API Array variance(const Array& array, const Over& over = {}, double correction = 0);

// The running results of "add", "multiply", "minimum" or "maximum".
EINFOLD_API Array accumulate(std::string_view function, const Array& array, int axis);

EINFOLD_API Array concatenate(const std::vector<Array>& arrays, int axis = 0);

// The positions, in C order, of the elements that are not 0.
EINFOLD_API Array nonzero(const Array& array);

// array[indices] and array[indices] = values, along the first axis. Both go through the host.
EINFOLD_API Array take(const Array& array, const Array& indices);
EINFOLD_API void put(const Array& array, const Array& indices, const Array& values);

EINFOLD_API Array tensordot(const Array& a, const Array& b, std::vector<int> a_axes,
                            std::vector<int> b_axes);
EINFOLD_API Array einsum(const Subscripts& subscripts, const std::vector<Array>& operands);
EINFOLD_API std::vector<Array> factorize(const linalg::Problem& problem,
                                         const std::vector<Array>& operands);

// Each number depends only on the seed, on how many draws came before, and on its position.
class EINFOLD_API Random {
 public:
  explicit Random(std::uint64_t seed) : seed_(seed) {}

  Array bits(const Extents& shape);                                   // uint64
  Array uniform(const Extents& shape, DType dtype = DType::float64);  // in [0, 1)
  Array normal(const Extents& shape, DType dtype = DType::float64);

 private:
  std::uint64_t seed_;
  std::uint64_t draws_ = 0;
};

// Waits until all deferred operations have finished.
EINFOLD_API void synchronize();

// The cost of the array operations since the last take_report(), or nothing if there were none.
// With the option report, the same figures are written to that file.
EINFOLD_API std::optional<Report> take_report();

}  // namespace einfold::arrays

namespace einfold {
using arrays::Array;
}  // namespace einfold
