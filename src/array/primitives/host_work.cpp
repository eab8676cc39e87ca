#include "array/primitives/host_work.h"

#include "array/evaluate.h"
#include "array/usage.h"
#include "base/errors.h"
#include "ranks/group.h"
#include "runtime/option_rules.h"
#include "runtime/progress.h"

namespace einfold::arrays {

Index buffer_allowance(const Context& context) {
  Index bytes = context.host.working / 2;
  if (context.group) context.together([&] { bytes = context.group->least(bytes); });
  return bytes;
}

HostBuffer::HostBuffer(const Context& context, Index bytes, bool allocates) {
  const Share& host = context.host;
  if (allocates && bytes > 0)
    block_ = Block({}, {.bytes = bytes, .room = host.working + host.unreserved()});
  *host.reserved += bytes;
  reservation_ = {host.reserved.get(), Release{bytes}};
}

HostWork::HostWork(std::initializer_list<Window> windows)
    : context_(current_context()),
      claim_(windows, *context_),
      allowance_(buffer_allowance(*context_)) {
  check_options(context_->settings, Engine::array_formula);
  await_default_queues();
}

Index HostWork::room(std::initializer_list<Index> temporaries) const {
  Index free = context_->group ? 0 : std::max<Index>(context_->host.unreserved(), 0);
  for (const Index bytes : temporaries) free -= bytes <= free ? bytes : 0;
  return least_room() + (free / 4 * 3);
}

View HostWork::result(const Extents& shape, DType dtype) const {
  View view = new_view(shape, dtype);
  place(*view.base, *context_);
  return view;
}

View HostWork::temporary(const Extents& shape, DType dtype) const {
  View view = new_view(shape, dtype);
  place(*view.base, *context_, Homes::no_gpu);
  return view;
}

void HostWork::run(const std::function<void()>& phase) {
  context_->together(phase);
  record_pass(*context_, {}, 1);
}

void HostWork::poll() {
  const auto now = std::chrono::steady_clock::now();
  if (now - polled_ < Progress::period) return;
  polled_ = now;
  check_stop(current_should_stop());
}

View rows_of(const View& view, Span rows) {
  View part = view;
  part.offset += rows.begin * view.strides[0] * size_of(view.dtype);
  part.shape[0] = rows.size();
  return part;
}

// Ranks may keep one array in different homes, and must still make the same collective calls.
std::byte* host_address(const View& view, const Context& context) {
  if (context.group || !view.base || !view.base->storage.in_host_memory()) return nullptr;
  std::byte* address = view.base->storage.memory + view.offset;
  const auto alignment = static_cast<std::uintptr_t>(size_of(real_type_of(view.dtype)));
  return reinterpret_cast<std::uintptr_t>(address) % alignment == 0 ? address : nullptr;
}

Rows::Rows(HostWork& work, View view, DType dtype)
    : work_(work),
      view_(std::move(view)),
      dtype_(dtype),
      row_bytes_(view_.size() / std::max<Index>(count(), 1) * size_of(dtype)),
      is_dense_(strides_agree(view_.shape, view_.strides, c_order_strides(view_.shape))) {
  if (is_dense_ && dtype == view_.dtype) memory_ = host_address(view_, work.context());
}

std::byte* Rows::open(Span rows) {
  work_.poll();
  if (is_in_place()) return memory_ + (rows.begin * row_bytes_);
  if (const Index bytes = rows.size() * row_bytes_; bytes > buffer_.size()) {
    buffer_ = {};
    buffer_ = HostBuffer(work_.context(), bytes);
    record_pass(work_.context(), {}, 1);
  }
  return buffer_.data();
}

std::byte* Rows::read(Span rows) {
  std::byte* dense = open(rows);
  if (!is_in_place()) read(rows, dense);
  return dense;
}

void Rows::commit(Span rows) {
  if (!is_in_place()) write(rows, buffer_.data());
}

void Rows::read(Span rows, std::byte* target) { copy(rows, target, false); }
void Rows::write(Span rows, std::byte* source) { copy(rows, source, true); }

void Rows::copy(Span rows, std::byte* dense, bool writes) {
  const Index bytes = rows.size() * row_bytes_;
  if (bytes == 0) return;
  work_.poll();
  if (is_in_place()) {
    std::byte* stored = memory_ + (rows.begin * row_bytes_);
    std::memcpy(writes ? stored : dense, writes ? dense : stored, bytes);
    return;
  }
  const View part = rows_of(view_, rows);
  const Context& context = work_.context();
  // A pass would cost more than a small block of a file does.
  if (is_dense_ && !context.group && part.base && part.base->storage.file != nullptr) {
    const Index elements = part.size();
    const StoredTile tile(part.base->storage, part.offset, part.dtype, dtype_,
                          {{elements, 1, 0, 1}});
    return writes ? tile.write(0, elements, dense) : tile.read(0, elements, dense);
  }
  const View own = view_of(Tensor{dense, dtype_, part.shape});
  copy_now(writes ? own : part, writes ? part : own, context);
}

}  // namespace einfold::arrays
