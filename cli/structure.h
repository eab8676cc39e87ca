// The flags --symmetric and --packed, which give an input's symmetry, or pack the output.
#pragma once

#include <map>

#include "arguments.h"
#include "einfold/structure.hpp"

namespace einfold::cli {

class Structure {
 public:
  // Takes every `--symmetric N=AXES` and `--packed N=AXES`. N numbers an input, or is "out".
  explicit Structure(Arguments& arguments);

  // A file that is packed gives the extents. A description has them all, as if it were not.
  std::vector<Tensor> operands(std::vector<Tensor> inputs) const;

  bool packs_output() const { return output_.has_value(); }
  Tensor output(const Tensor& file, const std::vector<std::int64_t>& shape) const {
    return packed_tensor(file, shape, output_.value_or(Symmetry{}));
  }

 private:
  struct Declared {
    Symmetry symmetry;
    bool is_packed;
  };

  std::map<size_t, Declared> inputs_;
  std::optional<Symmetry> output_;
};

}  // namespace einfold::cli
