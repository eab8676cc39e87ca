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
  ArrayData& store = *view.store;
  store.storage = {.device = {Place::file},
                   .file = &store.file.emplace(std::move(file)),
                   .file_offset = header.data_offset};
  store.is_shared = store.is_common = mode == FileMode::update;
  if (mode != FileMode::update) store.loaded_at = modification_time(*store.file);
  return view;
}

}  // namespace

Array load(const std::string& path, FileMode mode) {
  const std::shared_ptr<const Context> context = current_context();
  const Turn turn;
  make_room(turn);
  View view;
  context->together([&] {
    if (mode != FileMode::copy || (!split_array_name(path).member && is_native_npy(path)))
      view = view_in_file(path, mode);
  });
  if (!view.store) return decode_file(path);
  if (mode == FileMode::copy) relocate(view.store, view.dtype, Homes::memory, *context);
  return ArrayAccess::wrap(std::move(view));
}

void save(const std::string& path, const Array& array) {
  check_output_name(path);
  const std::shared_ptr<const Context> context = current_context();
  const Turn turn;
  settle(turn, view_of(array), false, *context);
  Group alone;
  context->together([&] {
    SharedFile file(context->group ? *context->group : alone, path, array.dtype(), array.shape());
    const View target = new_view(array.shape(), array.dtype());
    target.store->storage = file.part().storage;
    target.store->storage.device = {Place::file};
    target.store->is_common = true;
    copy_now(view_of(array), target, *context);
    file.commit();
  });
}

}  // namespace einfold::arrays
