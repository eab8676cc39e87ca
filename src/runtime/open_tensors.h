// The storages of one run's operands and output, with their files open.
#pragma once

#include <map>
#include <optional>

#include "einfold/subscripts.hpp"
#include "einfold/tensor.hpp"
#include "store/array.h"
#include "store/output_file.h"
#include "store/storage.h"

namespace einfold {

// An input is read in place where its format allows. The others are decoded here, into one unnamed
// file in the scratch folder.
class BoundFiles {
 public:
  // For inputs alone.
  explicit BoundFiles(const std::vector<Tensor>& operands, const Decoding& decoding = {});

  // `result` has the output's type and shape. With `in_place`, an output file is one of the inputs.
  BoundFiles(const std::vector<Tensor>& operands, const Tensor& out, const Tensor& result,
             bool in_place, const Decoding& decoding = {});

  const std::vector<Storage>& storages() const { return storages_; }

  // As PendingFile's.
  void prepare();

  // Makes an output file appear. Without this, there is no trace of it.
  void commit();

 private:
  struct Input {
    FoundArray array;
    Storage storage{};
  };

  void bind_inputs(const std::vector<Tensor>& operands, const Decoding& decoding);
  Storage open_input(const Tensor& operand, const Decoding& decoding);
  Storage decode(const std::string& path, const FoundArray& array, const Decoding& decoding);
  Storage open_output(const std::string& path, const Tensor& result, bool in_place);

  std::map<std::string, File> files_;    // by path
  std::map<std::string, Input> inputs_;  // by path and member
  std::optional<File> decoded_;
  Index decoded_bytes_ = 0;
  std::optional<File> rewritten_;
  std::optional<OutputFile> pending_;
  std::vector<Storage> storages_;
};

// A text file of one row or column is a vector or a matrix, as the subscripts have it. Nothing if
// that changes no operand.
std::optional<std::vector<Tensor>> fit_text_operands(const Subscripts& subscripts,
                                                     const std::vector<Tensor>& operands);

}  // namespace einfold
