#include "linalg/worker.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/errors.h"
#include "device/gpu/dense_workspace.h"
#include "device/plugins.h"
#include "linalg/checkpoint/step_checkpoint.h"
#include "linalg/lapack_watch.h"
#include "linalg/pieces.h"
#include "linalg/routine_model.h"
#include "linalg/routines.h"
#include "linalg/tile_copy.h"

namespace einfold::linalg {
namespace {

// Pieces of this size keep every staging thread busy.
constexpr Index most_transit_bytes = 64 * MiB;
// A copy of up to this size takes less time than starting a thread for it.
constexpr Index brief_copy_bytes = 2 * MiB;

// These keep Ctrl-C prompt, and are in the model's seconds. A CPU's may be several times too few.
constexpr double most_cpu_routine_seconds = 0.4;
constexpr double most_gpu_routine_seconds = 1.5;
constexpr double most_unpaced_seconds = 0.25;
constexpr double most_unwatched_seconds = 0.02;

// A copy has no routine.
Step step_of(const DenseCall* routine, std::span<const Argument> arguments) {
  Step step{"copy"};
  if (routine != nullptr) {
    step.what = concat(describe(*routine), static_cast<int>(routine->part), routine->right,
                       routine->unit_diagonal, routine->vectors, join(routine->integers, ","));
    for (const auto& [real, imaginary] : {routine->alpha, routine->beta})
      step.what += concat(" ", std::bit_cast<Index>(real), " ", std::bit_cast<Index>(imaginary));
  }
  for (const auto& [matrix, is_written] : arguments)
    (is_written ? step.written : step.read).push_back(view_of(matrix));
  return step;
}

bool may_need_workspace(Dense routine, Index members) {
  return routine > Dense::swap_rows || routine == Dense::admit || members > 1;
}

}  // namespace

Worker::Worker(Session& session, int number, DeviceId id, Index capacity, Index staging_bytes,
               Index surplus)
    : session_(session),
      number_(number),
      staging_allowance_(staging_bytes),
      rates_(id.is_cpu() ? cpu_rates(session.machine().threads) : session.machine().rates),
      transit_limit_(std::clamp(round_down(capacity / 128, Stack::alignment), Stack::alignment,
                                id.is_cpu() ? 4 * MiB : most_transit_bytes)) {
  stack_.storage.device = id;
  stack_.capacity = std::max<Index>(capacity - (2 * transit_limit_), 0);
  surplus_.storage = {.device = id, .file_offset = stack_.capacity};
  surplus_.capacity = surplus;
}

std::optional<Matrix> Worker::rest(DType dtype, Index rows, Index columns, Index spared) {
  const Index bytes = checked_volume(std::array{rows, columns}, size_of(dtype), "a matrix");
  if (bytes <= surplus_.available()) return surplus_.allocate(dtype, rows, columns, 1);
  if (round_up(bytes, Stack::alignment) + spared > available()) return std::nullopt;
  return allocate(dtype, rows, columns);
}

Index Worker::arena_bytes() const {
  return stack_.peak + surplus_.peak + transfers_[0].transit_bytes + transfers_[1].transit_bytes;
}

StagingShape Worker::staging(Direction direction) const {
  return staging_for(is_cpu() ? 0 : transfers_[static_cast<size_t>(direction)].largest_bytes,
                     staging_allowance_, session_.machine().threads, session_.worker_count());
}

void Worker::acquire(void* stream) {
  queues_ = lease_queues(id());
  queues_->bind(stream);
  for (const Direction direction : {Direction::load, Direction::store}) {
    if (staging(direction).workers == 0) continue;
    queues_->stager(direction).reshape(staging(direction), session_.machine().warn_on_pin_failure);
  }
  const Index room = stack_.capacity + surplus_.capacity + (2 * transit_limit_);
  arena_ = Block(id(), {arena_bytes(), room, room, {}, &queues_->queue(QueueKind::compute)});
  std::byte* arena = arena_.data();
  stack_.storage.memory = arena;
  surplus_.storage = stack_.storage.advanced(stack_.peak);
  transfers_[0].transit = arena + stack_.peak + surplus_.peak;
  transfers_[1].transit = transfers_[0].transit + transfers_[0].transit_bytes;
}

void Worker::join(Dispatcher& dispatcher) {
  // The dispatcher tracks only its own tasks, so first wait for earlier work, ours or the caller's.
  queues_->synchronize();
  queues_->bind(nullptr);
  if (is_cpu()) return;
  for (const QueueKind kind : {QueueKind::compute, QueueKind::in, QueueKind::out}) {
    const int feed = dispatcher.add_feed(queues_->device(), queues_->queue(kind),
                                         queues_->timeline(kind), number_);
    if (kind == QueueKind::compute) first_feed_ = feed;
  }
}

void Worker::submit(QueueKind queue, std::span<const Argument> arguments, bool blocks, Work work,
                    const DenseCall* routine) {
  StepCheckpoint* checkpoint = session_.checkpoint();
  if (checkpoint == nullptr) return dispatch(queue, arguments, blocks, std::move(work));
  checkpoint->take(step_of(routine, arguments),
                   [&] { dispatch(queue, arguments, blocks, std::move(work)); });
}

void Worker::dispatch(QueueKind queue, std::span<const Argument> arguments, bool blocks,
                      Work work) {
  const bool paces =
      !is_cpu() && queue == QueueKind::compute && unpaced_seconds_ > most_unpaced_seconds;
  if (!paces && session_.can_skip_dispatcher() && (is_cpu() || queue == QueueKind::compute)) {
    if (is_cpu()) session_.wait();
    session_.is_busy_ = !is_cpu();
    return work(queues_->queue(queue));
  }
  std::vector<Footprint> accesses;
  for (const auto& [matrix, is_written] : arguments)
    accesses.push_back(matrix.footprint(is_written));
  // Work in a GPU's queue cannot be taken back. So now and then a task claims this byte of the
  // host's, and is thus held until the last such task has ended.
  if (paces) {
    unpaced_seconds_ = 0;
    accesses.push_back(host_matrix(&unpaced_seconds_, DType::uint8, 1).footprint(true));
  }
  Dispatcher& dispatcher = session_.dispatcher();
  if (is_cpu()) {
    dispatcher.wait_for(accesses);
    return work(queues_->queue(queue));
  }
  // Vendors' routines may block, which must not keep other devices from their work.
  dispatcher.submit(first_feed_ + static_cast<int>(queue), accesses,
                    blocks || session_.worker_count() > 1, std::move(work));
}

void Worker::add_time(double seconds) {
  if (session_.dry()) session_.count_dry_task();
  if (!session_.dry()) unpaced_seconds_ += seconds;
  session_.usage_.estimated_seconds += seconds / (is_cpu() ? 1 : session_.worker_count());
}

void Worker::copy(const Matrix& from, const Matrix& to) {
  if (from.rows() != to.rows() || from.columns() != to.columns() ||
      from.members() != to.members()) {
    fail_internal("a copy from ", from.rows(), "x", from.columns(), " to ", to.rows(), "x",
                  to.columns());
  }
  if (to.empty() || from.is_same_view(to)) return;
  if (from.is_sharded()) return from.shards->team->move(from, to);
  if (to.is_sharded()) return to.shards->team->move(from, to);
  if (copy_in_pieces(*this, from, to)) return;
  if (holds(from) && holds(to)) return copy_within(from, to);
  if (holds(from) || holds(to)) return transfer(from, to, true);
  if (!is_cpu()) return session_.host().copy(from, to);
  copy_between_homes(from, to);
}

void Worker::copy_within(const Matrix& from, const Matrix& to) {
  add_time(rates_.step_seconds(0, static_cast<double>(from.bytes() + to.bytes()), to.dtype));
  if (!session_.dry()) {
    submit(QueueKind::compute, std::array{read(from), written(to)}, false,
           [this, from, to](const Queue& queue) {
             convert(queues_->device(), queue, from, to, session_.machine().threads);
           });
  }
  if (from.conjugated != to.conjugated) add(*this, 1, to.conj(), 0, to);
}

// Neither matrix is in host memory, so tiles pass through a host buffer.
void Worker::copy_between_homes(const Matrix& from, const Matrix& to) {
  const Scope scope(session_);
  const Index room = std::max<Index>(std::min(available(), 8 * MiB) / size_of(to.dtype), 1);
  const Index height = std::min(to.rows(), std::max<Index>(std::sqrt(room), room / to.columns()));
  const Index width = std::min(to.columns(), room / height);
  const Index count = std::min(to.members(), room / height / width);
  const Matrix buffer = allocate(to.dtype, height, width, count);
  for (Index member = 0; member < to.members(); member += count) {
    session_.repeat(ceil_div(to.columns(), width), [&](Index step) {
      const Index j = step * width;
      session_.repeat(ceil_div(to.rows(), height), [&](Index number) {
        const Index i = number * height;
        const Matrix target = to.member_range(member, count).block(i, j, height, width);
        const Matrix tile = buffer.reshaped(target.rows(), target.columns(), target.members());
        transfer(from.member_range(member, count).block(i, j, height, width), tile, true);
        transfer(tile, target, true);
      });
    });
  }
}

void Worker::transfer(const Matrix& from, const Matrix& to, bool blocks,
                      std::shared_ptr<void> source) {
  const bool loads = holds(to);
  const Direction direction = loads ? Direction::load : Direction::store;
  const auto [home, tile] = loads ? std::tie(from, to) : std::tie(to, from);
  const TileCopy tile_copy(direction, home, tile);
  const Index bytes = tile.bytes();
  Usage& usage = session_.usage_;
  if (home.where().is_gpu()) {
    usage.Figures::add(tile_copy.traffic(id()));
  } else if (!is_cpu()) {
    (loads ? usage.bytes_to_device : usage.bytes_from_device) += static_cast<double>(bytes);
  }
  if (home.storage.device.place == Place::file)
    add_time(static_cast<double>(bytes) / rates_.file_bandwidth);
  TransferNeeds& needs = transfers_[static_cast<size_t>(direction)];
  if (session_.dry()) {
    session_.count_dry_task();
    if (!session_.sizes_buffers_) return;
    needs.largest_bytes = std::max(needs.largest_bytes, bytes);
    const Index transit = tile_copy.needs_transit() ? std::min(bytes, transit_limit_) : 0;
    needs.transit_bytes =
        std::max({needs.transit_bytes, round_up(transit, Stack::alignment), Stack::alignment});
    return;
  }
  if (needs.largest_bytes == 0) fail_internal("a factorization's dry run made no such copy");
  const std::span transit(needs.transit, needs.transit_bytes);
  if (!is_cpu() && bytes <= brief_copy_bytes && session_.can_skip_dispatcher()) {
    session_.is_busy_ = true;
    session_.is_busy_ = !tile_copy.perform_briefly(*queues_, transit, session_.machine().threads);
    return;
  }
  submit(loads ? QueueKind::in : QueueKind::out, std::array{read(from), written(to)}, blocks,
         [this, tile_copy, transit, source = std::move(source)](const Queue& queue) {
           tile_copy.perform(*queues_, queue, transit, session_.machine().threads);
         });
}

void Worker::finish(const Matrix& from, const Matrix& to) {
  if (is_cpu() || holds(to) || !holds(from) || to.empty()) return copy(from, to);
  transfer(from, to, false);
}

void Worker::fetch(const Matrix& from, const Matrix& to) {
  if (to.empty()) return;
  try {
    finish(from, to);
    session_.wait(to.footprint(true));
  } catch (...) {
    session_.abandon();
    throw;
  }
}

void Worker::send(const void* values, DType as, const Matrix& to) {
  if (to.empty()) return;
  const auto* begin = static_cast<const std::byte*>(values);
  const Index bytes = session_.dry() ? 0 : to.elements() * size_of(as);
  const auto kept = std::make_shared<std::vector<std::byte>>(begin, begin + bytes);
  if (StepCheckpoint* checkpoint = session_.checkpoint())
    checkpoint->add_to_trace({static_cast<const char*>(values), kept->size()});
  Matrix from = host_matrix(kept->data(), as, to.rows(), to.columns(), to.members());
  if (session_.dry()) from.storage = placeholder(0);
  if (holds(to) && !is_cpu()) return transfer(from, to, true, kept);
  copy(from, to);
}

DenseWorkspace Worker::workspace_for(const einfold_dense_call& call) const {
  if (!may_need_workspace(call.routine, call.members)) return {};
  if (session_.forecast_ && !is_cpu() && id().ordinal >= count_devices(id().place).count) {
    return {gpu::modelled_workspace(call, gpu::small::reference_chip) + gpu::fixed_workspace(call),
            0};
  }
  const Device device(id());
  DenseWorkspace size;
  const int status =
      device.table().dense->workspace(id().ordinal, &call, &size.device_bytes, &size.host_bytes);
  try {
    if (status != 0) device.check(status, concat("size the workspace for ", describe(call)));
  } catch (const SizeRefusal& refusal) {
    session_.limits_.load()->refuse_query(call, refusal);
  }
  return size;
}

Index Worker::workspace_bytes(Dense routine, DType dtype, Index rows, Index columns) const {
  DenseCall call{.routine = routine, .part = Part::lower};
  call.operands[0] = {nullptr, rows, columns, 1, rows, 0, dtype};
  return workspace_bytes(call);
}

Index Worker::workspace_bytes(const DenseCall& call) const {
  return round_up(workspace_for({call}).device_bytes, Stack::alignment);
}

void Worker::launch(const Queue& queue, const einfold_dense_call& call, double seconds) {
  const bool iterates = call.routine == Dense::eigh || call.routine == Dense::svd_fast ||
                        call.routine == Dense::svd_safe;
  try {
    if (!is_cpu() || !iterates || seconds <= most_unwatched_seconds) return queue.run(call);
    run_watched([&] { queue.run(call); }, [&] { session_.tick(); }, call.threads);
  } catch (const SizeRefusal& refusal) {
    session_.limits_.load()->learn_from_launch(call, refusal);
    throw;
  }
}

void Worker::run(DenseCall routine, std::span<const Argument> arguments, double flops) {
  const Matrix& first = arguments.front().matrix;
  if (first.empty()) return;
  const double all_flops =
      flops * static_cast<double>(first.members()) * (first.is_complex() ? 4 : 1);
  const double seconds = routine_seconds(routine, first, all_flops, rates_, is_cpu());
  const bool is_long = std::isfinite(seconds) &&
                       seconds > (is_cpu() ? most_cpu_routine_seconds : most_gpu_routine_seconds);
  if (is_long && run_in_pieces(*this, routine, arguments, flops)) return;
  for (const Argument& each : arguments) {
    if (!is_cpu()) session_.limits_.load()->check(routine.routine, each.matrix.elements());
  }
  session_.usage_.flops += all_flops;
  add_time(seconds);
  if (session_.dry() && !may_need_workspace(routine.routine, first.members())) return;
  einfold_dense_call call{routine};
  call.members = first.members();
  call.threads = session_.machine().threads;
  std::vector<Argument> touched(arguments.begin(), arguments.end());
  for (size_t i = 0; i < touched.size(); ++i) {
    const Matrix& matrix = touched[i].matrix;
    if (!matrix.empty() && (!holds(matrix) || matrix.members() != first.members())) {
      fail_internal("operand ", i, " of ", describe(call), " is not on ", id().name(),
                    ", or has another number of members");
    }
    call.operands.at(i) = matrix.operand();
  }

  const Scope scope(session_);
  call.workspace_size = workspace_for(call);
  touched.push_back(written(allocate(DType::uint8, call.workspace_size.device_bytes)));
  call.workspace = touched.back().matrix.storage.memory;
  touched.push_back(
      written(session_.host().allocate(DType::uint8, call.workspace_size.host_bytes)));
  call.host_workspace = touched.back().matrix.storage.memory;
  if (session_.dry()) return;
  const auto work = [this, call, seconds, all_flops](const Queue& queue) {
    launch(queue, call, seconds);
    session_.issued_flops_ += all_flops;
  };
  submit(QueueKind::compute, touched, false, work, &call);
}

}  // namespace einfold::linalg
