// Arrays from and to files.
#include "array/algebra.h"
#include "array/backlog.h"
#include "array/evaluate.h"
#include "base/errors.h"
#include "runtime/shared_file.h"
#include "store/formats.h"
#include "store/npy.h"

namespace einfold::arrays {
namespace {

View view_in_file(const std::string& path, FileMode mode) {
  if (split_array_name(path).member) {
    fail_value(path, " is no .npy file, and cannot be used in place. Load a copy.");
  }
  File file = File::open(path, mode == FileMode::update);
  const NpyHeader header = read_npy_header(file);
  if (header.swapped) {
    fail_value(path,
               " has another machine's byte order, and cannot be used in place. Load a copy.");
  }
  View view = new_view(header.shape, header.dtype);
  view.strides = header.strides();
  view.is_writable = mode != FileMode::read;
  ArrayData& base = *view.base;
  const auto kept = std::make_shared<File>(std::move(file));
  base.owner = kept;
  base.set_storage(Storage::in(*kept, header.data_offset));
  base.is_shared = base.is_common = mode == FileMode::update;
  base.is_loaded = mode != FileMode::update;
  if (base.is_loaded) kept->watch();
  kept->spare_descriptor();
  return view;
}

}  // namespace

Array load(const std::string& path, FileMode mode) {
  const std::shared_ptr<const Context> context = current_context();
  make_room();
  View view;
  context->together([&] {
    if (mode != FileMode::copy || (!split_array_name(path).member && is_native_npy(path)))
      view = view_in_file(path, mode);
  });
  if (!view.base) {
    Tensor file;
    context->together([&] { file = input_file(path); });
    return copy_of_stored(file);
  }
  if (mode == FileMode::copy) relocate(view.base, view.dtype, Homes::memory, *context);
  return ArrayAccess::wrap(std::move(view));
}

void save(const std::string& path, const Array& array) {
  check_output_name(path);
  const std::shared_ptr<const Context> context = current_context();
  const Claim claim({{view_of(array)}}, *context);
  Group alone;
  context->together([&] {
    SharedFile file(context->group ? *context->group : alone, path, array.dtype(), array.shape());
    const View target = new_view(array.shape(), array.dtype());
    target.base->set_storage(file.storage());
    target.base->is_common = true;
    copy_now(view_of(array), target, *context);
    file.commit();
  });
}

}  // namespace einfold::arrays
