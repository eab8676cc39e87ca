// The storages of one run's operands and output, with their files open.
#pragma once

#include <map>
#include <optional>

#include "einfold/tensor.hpp"
#include "store/pending_file.h"
#include "store/storage.h"

namespace einfold {

class BoundFiles {
 public:
  // `result` has the output's type and shape. With `in_place`, an output file is one of the inputs.
  BoundFiles(const std::vector<Tensor>& operands, const Tensor& out, const Tensor& result,
             bool in_place);

  const std::vector<Storage>& storages() const { return storages_; }

  // Makes an output file appear. Without this, there is no trace of it.
  void commit();

 private:
  Storage open_input(const Tensor& operand);
  Storage open_output(const std::string& path, const Tensor& result, bool in_place);

  std::map<std::string, File> inputs_;
  std::optional<File> rewritten_;
  std::optional<PendingFile> pending_;
  std::vector<Storage> storages_;
};

}  // namespace einfold
