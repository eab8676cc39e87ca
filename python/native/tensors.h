// Python objects -> tensors, without copies.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <optional>
#include <vector>

#include "einfold/tensor.hpp"

namespace einfold::python {

// Borrowed through Python's buffer protocol.
class Buffer {
 public:
  Buffer(nanobind::handle source, int flags);

  const Py_buffer& view() const { return *view_; }

 private:
  struct Release {
    void operator()(Py_buffer* view) const;
  };

  std::unique_ptr<Py_buffer, Release> view_;
};

// Keeps the memory of the objects in place for as long as it lives.
class Tensors {
 public:
  Tensors() = default;
  Tensors(Tensors&&) = default;
  Tensors& operator=(Tensors&&) = delete;
  ~Tensors() = default;

  // `source` is a buffer, a DLPack capsule, the path of a file as bytes, or a (shape, dtype) pair.
  // A store is the tuple (shape, dtype, chunks, identity, read, write).
  // A sparse tensor is a dict of shape, compressed_axis and vectors: its values, then its indices.
  // Alone in a list, it stands for its complex conjugate.
  // A block is the list [source, whole shape, origin].
  // A symmetric tensor is a dict of symmetry, source, and unpacked_shape if the source is packed.
  void add(nanobind::handle source, bool is_output);

  // Operands. A source that comes twice gives one tensor, whose symmetry the planner can then use.
  static Tensors of(const nanobind::list& sources);

  // Arrays that need no copy and are all in one place, as numpy.ndarray or as for add().
  // Otherwise nothing.
  static std::optional<Tensors> of_plain(const nanobind::sequence& sources);

  const std::vector<Tensor>& all() const { return tensors_; }

 private:
  std::vector<Tensor> tensors_;
  std::vector<nanobind::object> kept_;
  std::vector<Buffer> buffers_;
};

// A tuple. For a block it is a BlockShape, which knows the whole.
nanobind::object shape_in_python(const Tensor& tensor);

// Equal for DLPack capsules that differ only in their addresses.
nanobind::bytes layouts_of(const nanobind::iterable& capsules);

// `source` is an integer, or a numpy.ndarray of no subclass.
void* address_of(nanobind::handle source);
std::vector<void*> addresses_of(const nanobind::sequence& sources);

}  // namespace einfold::python
