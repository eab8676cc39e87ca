// The storages of one call's operands and results, with their files and stores open.
#pragma once

#include <list>
#include <map>

#include "einfold/subscripts.hpp"
#include "machine/machine.h"
#include "runtime/memory.h"
#include "runtime/shared_file.h"
#include "runtime/store_transfer.h"
#include "runtime/tensors.h"
#include "store/array.h"

namespace einfold {

// A file is read in place where its format allows, and else decoded into the scratch folder. A run
// fails if a file changes while it is in use, unless the run itself writes that file.
class OpenTensors {
 public:
  struct Access {
    // An engine that visits elements often, or in any order, works on a store's copy in scratch.
    bool copies_operand_stores = true;
    bool copies_result_stores = true;
    bool reads_results = false;
    bool in_place = false;  // the result's file is one of the operands
    bool packs_results = false;
  };

  // With a group, all functions are collective, and the ranks share the results' files.
  OpenTensors(Group* group, Decoding decoding) : group_(group), decoding_(std::move(decoding)) {}

  // The operands' storages, then the results'. A result that is a file must have its type and
  // shape.
  std::vector<Storage> open(std::span<const Tensor> operands, std::span<const Tensor> results,
                            const Machine& machine, const Access& access);

  // Throws if samples of an input file have changed. A run calls this before it writes results
  // that open() was not told of, and otherwise leaves it to prepare().
  void finish_reading();

  // Does every final write that can fail for lack of space. Result stores are complete afterwards.
  void prepare();
  // Gives the results' files their names. Without commit(), no new file is left behind.
  void commit();

 private:
  struct Input {
    FoundArray array;
    Storage storage{};
    std::optional<size_t> sample{};  // a hash of parts of the data that is read in place
    bool warns_of_writer = false;    // a write to its file may or may not have changed it
  };

  // What the run itself writes to an operand's file.
  enum class OwnWrites : std::uint8_t { none, new_array, anywhere };
  static OwnWrites own_writes_to(const Tensor& operand, std::span<const Tensor> results,
                                 bool in_place);

  Storage open_operand(const Tensor& operand, std::span<const Tensor> results,
                       const Machine& machine, const Access& access);
  Storage open_result(const Tensor& result, const Access& access);
  Storage open_packed_result(const Tensor& result, const Access& access);
  Storage open_packed(const Tensor& tensor, const Storage& data);
  Storage open_input(const Tensor& operand, OwnWrites own_writes);
  Storage open_output(const Tensor& result, bool in_place);
  Storage open_store(const Tensor& tensor, bool is_read, bool is_written, bool is_copied);
  Storage open_sparse(const Tensor& operand, const Machine& machine);
  Storage claim_scratch(Index bytes, const std::string& source);

  Group* group_;
  std::optional<Group> alone_;
  Decoding decoding_;
  std::map<std::string, File> files_;    // by path
  std::map<std::string, Input> inputs_;  // by path and member
  std::optional<File> scratch_;
  Index scratch_bytes_ = 0;
  std::optional<File> rewritten_;
  std::list<SharedFile> outputs_;

  Block box_buffer_;
  Index box_bytes_ = 0;
  std::list<OpenStore> stores_;
  std::vector<std::pair<const OpenStore*, Storage>> copied_results_;
  std::map<const SparseSource*, std::shared_ptr<const SparseArray>> sparse_;

  // Every rank makes all of a packed result in scratch, and rank 0 copies it to the result's file.
  struct FileCopy {
    Storage from;
    Storage to;
    Index bytes;
  };
  std::vector<FileCopy> file_copies_;
  std::vector<std::shared_ptr<const PackedArray>> packed_;
};

// The storage of a tensor that needs no opening: a tensor in memory, or made by tensor_in().
Storage storage_of(const Tensor& tensor);

Index chunk_bytes_of(const Store& store);
Index bytes_of_stores(std::span<const Tensor> operands, std::span<const Tensor> results);

// Reshapes each text file of one row or column to the vector or matrix that the subscripts ask for.
// Returns nothing if no operand changes.
std::optional<std::vector<Tensor>> fit_text_operands(const Subscripts& subscripts,
                                                     const std::vector<Tensor>& operands);

}  // namespace einfold
