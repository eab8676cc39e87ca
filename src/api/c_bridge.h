// What the C functions share: handles, the calling thread's state, and C's structs as C++ values.
#pragma once

#include <algorithm>
#include <cstring>

#include "base/errors.h"
#include "einfold/einfold.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): the name is C's.
struct einfold_context {
  einfold::Options options;
};

namespace einfold {

Options options_of(const einfold_context* context);

// The report of the calling thread's latest call.
Report& last_report();

// Keeps the exception that is being handled as the calling thread's last error.
einfold_status note_failure() noexcept;

template <class Body>
einfold_status guard(const Body& body) noexcept {
  try {
    body();
    return EINFOLD_OK;
  } catch (...) {
    return note_failure();
  }
}

// With the option comm, a failure of `body` on one rank, even in reading arguments, fails all
// ranks.
einfold_status guard(const einfold_context* context, const std::function<void()>& body) noexcept;

template <class T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) fail_value("the argument '", name, "' is NULL.");
  return pointer;
}

// Structs only ever grow at their end, and start with the size that their caller was compiled with.
// `least` is the size in the first release. Returns the bytes that both sides know of.
size_t common_size(const void* given, size_t least, size_t own, const char* type);

// Fields that the caller's struct lacks stay zero. Throws if a field unknown to us is not zero.
void read_sized(const void* given, size_t least, void* own, size_t own_size, const char* type);

template <class T>
T read_sized(const T* given, size_t least, const char* type) {
  T own{};
  read_sized(given, least, &own, sizeof own, type);
  return own;
}

template <class T>
void write_sized(T own, T* given, size_t least, const char* type) {
  const size_t bytes = common_size(given, least, sizeof own, type);
  own.size = given->size;
  std::memcpy(given, &own, bytes);
}

Tensor from_c(const einfold_tensor& caller, bool is_output);

// The array's stride is the `size` field of its first tensor.
std::vector<Tensor> from_c(const einfold_tensor* tensors, size_t count, bool are_results = false);

RunControl from_c(const einfold_control* caller);

// The result's shape, strides and origin point into `tensor`, which must outlive the result.
einfold_tensor to_c(const Tensor& tensor);
void write_tensor(const Tensor& tensor, einfold_tensor* target);

// Writes descriptions that stay valid until the calling thread writes others.
void write_descriptions(std::vector<Tensor> tensors, einfold_tensor* targets);

}  // namespace einfold
