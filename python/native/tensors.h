// Python objects -> tensors, without copies.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <vector>

#include "einfold/tensor.hpp"

namespace einfold::python {

// Keeps the memory of the objects in place for as long as it lives.
class Tensors {
 public:
  Tensors() = default;
  Tensors(Tensors&&) = default;
  Tensors& operator=(Tensors&&) = delete;
  ~Tensors();

  // `source` is a buffer, a DLPack capsule, the path of a file as bytes, or a (shape, dtype) pair.
  void add(nanobind::handle source, bool is_output);

  const std::vector<Tensor>& all() const { return tensors_; }

 private:
  std::vector<Tensor> tensors_;
  std::vector<nanobind::object> capsules_;
  std::vector<std::unique_ptr<Py_buffer>> buffers_;
};

}  // namespace einfold::python
