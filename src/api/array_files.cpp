// Arrays from and to .npy files.
#include "array/backlog.h"
#include "array/evaluate.h"
#include "base/errors.h"
#include "store/npy.h"
#include "store/pending_file.h"

namespace einfold::arrays {

Array load(const std::string& path, FileMode mode) {
  File file = File::open(path, mode == FileMode::update);
  const NpyHeader header = read_npy_header(file);
  if (header.swapped && mode == FileMode::update) {
    fail_value(path,
               " has another machine's byte order, and cannot be updated in place. Load a copy.");
  }
  View view = new_view(header.shape, header.dtype);
  view.strides = header.strides();
  view.is_writable = mode != FileMode::read;
  Store& store = *view.store;
  store.storage = {.device = {Place::file},
                   .file = &store.file.emplace(std::move(file)),
                   .file_offset = header.data_offset,
                   .swapped = header.swapped};
  if (mode == FileMode::update) {
    store.is_shared = true;
    return ArrayAccess::wrap(std::move(view));
  }
  store.loaded_at = modification_time(*store.file);
  if (mode == FileMode::copy || header.swapped) {
    const std::shared_ptr<const Context> context = current_context();
    const Turn turn;
    make_room(turn);
    relocate(view.store, view.dtype, header.swapped ? Homes::any : Homes::memory, *context);
  }
  return ArrayAccess::wrap(std::move(view));
}

void save(const std::string& path, const Array& array) {
  const std::string header = format_npy_header(array.dtype(), array.shape());
  const std::shared_ptr<const Context> context = current_context();
  const Turn turn;
  settle(turn, view_of(array), false, *context);
  PendingFile pending(path);
  const View target = new_view(array.shape(), array.dtype());
  pending.file().reserve(count_of(header) + target.store->bytes);
  pending.file().write(header.data(), count_of(header), 0);
  target.store->storage = {
      .device = {Place::file}, .file = &pending.file(), .file_offset = count_of(header)};
  copy_now(view_of(array), target, *context);
  pending.commit();
}

}  // namespace einfold::arrays
