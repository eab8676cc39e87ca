#include "linalg/ranks/columns.h"

#include <algorithm>
#include <bit>

#include "linalg/routines.h"

namespace einfold::linalg::spmd {
namespace {

// Products of these depths run near their peak rates. Wider panels keep the other ranks waiting.
constexpr Index best_gpu_width = 512;
constexpr Index best_cpu_width = 128;

// Each worker gets this many blocks, unless too narrow, so that no worker idles near the end.
constexpr Index blocks_for_balance = 4;
constexpr Index narrow_width = 32;

// A run with more panels or blocks would seem to hang, so a budget that small is refused.
constexpr Index most_cyclic_panels = 256;
constexpr Index most_cyclic_blocks = 65536;

// The bytes that a worker has left beside two panels and the workspace to factor a panel.
Index room_beside_panels(const Team& team, DType dtype, Index rows, Index width) {
  const Index elements = width * ((9 * rows / 4) + (6 * std::min(width, rows)));
  return team.terms().room - (elements * size_of(dtype)) - (rows * size_of(DType::int64)) -
         (12 * Stack::alignment);
}

// Blocks never grow from left to right, so the first of each worker_count() blocks bounds the rest.
Index end_of_round(const Team& team, const Cyclic& a, Index begin) {
  Index room = room_beside_panels(team, a.whole.dtype, a.whole.rows, a.width);
  Index end = begin;
  while (end < a.count()) {
    room -= round_up(a.blocks[end].bytes(), Stack::alignment);
    if (room < 0 && end > begin) break;
    end += team.worker_count();
  }
  return std::min(end, a.count());
}

}  // namespace

Cyclic::Cyclic(Team& team, DType dtype, Index rows, Index columns, Index block_width,
               bool from_diagonal)
    : width(block_width),
      whole{.dtype = dtype, .rows = rows, .columns = columns, .patch_columns = block_width} {
  const Matrix elsewhere{.storage = {.device = {Place::file}}, .dtype = dtype};
  for (Index first = 0; first < columns; first += width) {
    const Index top = from_diagonal ? first : 0;
    Matrix block = elsewhere.reshaped(rows - top, std::min(width, columns - first));
    if (team.owns(count())) {
      block = team.session().allocate_home(dtype, block.rows, block.columns);
      whole.add_patch(top, first, block);
    }
    blocks.push_back(block);
  }
}

Index panel_width(const Team& team, DType dtype, Index rows, Index columns) {
  const Index balanced = std::max(columns / blocks_for_balance / team.worker_count(),
                                  std::min(narrow_width, ceil_div(columns, team.size())));
  const Index fitting =
      std::max({team.terms().room / size_of(dtype) / rows / 8,
                std::min(rows, columns) / most_cyclic_panels, columns / most_cyclic_blocks});
  const Index most = std::min({team.terms().has_gpus ? best_gpu_width : best_cpu_width, balanced,
                               fitting, most_getrf_elements / rows});
  return static_cast<Index>(std::bit_floor(static_cast<size_t>(std::max<Index>(most, 1))));
}

// A GPU may still be loading from one buffer while the next message arrives.
Broadcaster::Broadcaster(Team& team, DType dtype, Index elements) : team_(team) {
  Session& session = team.session();
  if (session.machine().is_cpu()) {
    buffers_ = {session.host().allocate(dtype, elements)};
  } else {
    buffers_ = {session.allocate_home(dtype, elements, 1),
                session.allocate_home(dtype, elements, 1)};
  }
}

Matrix Broadcaster::deliver(const Matrix& home, int root) {
  Session& session = team_.session();
  Matrix place = buffers_[uses_++ % buffers_.size()].reshaped(home.rows, home.columns);
  if (root == team_.rank()) {
    if (!session.machine().is_cpu() || session.host().holds(home)) place = home;
    session.host().copy(home, place);
  }
  team_.broadcast(place, root);
  return place;
}

PanelFeed::PanelFeed(Team& team, DType dtype, Index elements)
    : broadcaster_(team, dtype, elements) {
  Session& session = team.session();
  for (int number = 0; number < session.worker_count() && !session.machine().is_cpu(); ++number) {
    receivers_.push_back({&session.worker(number), Slots(session.worker(number), dtype, elements)});
  }
}

void PanelFeed::deliver(const Matrix& home, int root) {
  latest_ = broadcaster_.deliver(home, root);
  for (Receiver& receiver : receivers_) receiver.loaded.reset();
}

Matrix PanelFeed::at(Worker& worker) {
  const auto receiver = std::ranges::find(receivers_, &worker, &Receiver::worker);
  if (receiver == receivers_.end()) return latest_;
  if (!receiver->loaded) receiver->loaded = receiver->slots.load(latest_);
  return *receiver->loaded;
}

void eliminate(Team& team, const Cyclic& a, Index panels, Elimination& steps) {
  Session& session = team.session();
  const auto finish = [&](const Slab& block) {
    const Scope scope(session);
    if (block.first < panels * a.width) steps.factor(block);
    block.worker->copy(block.columns, a.blocks[block.first / a.width]);
  };
  for (Index begin = 0, end = 0; begin < a.count(); begin = end) {
    const Scope scope(session);
    end = end_of_round(team, a, begin);
    std::vector<Slab> blocks;
    for (Index number = begin; number < end; ++number) {
      if (!team.owns(number)) continue;
      Worker& worker = session.worker(std::ssize(blocks));
      blocks.push_back({&worker, bring(worker, a.blocks[number], a.whole.dtype), number * a.width});
    }
    if (begin == 0 && team.owns(0)) finish(blocks.front());
    for (Index panel = 0; panel < std::min(panels, end - 1); ++panel) {
      const Index next = (panel + 1) * a.width;
      steps.deliver(panel, std::max(next, begin * a.width));
      // The next panel is factored first, and travels while the GPUs update the other blocks.
      for (const Slab& block : blocks) {
        if (block.first < next) continue;
        steps.apply(block);
        if (block.first == next || panel + 1 == panels) finish(block);
      }
    }
  }
}

Index slab_width(const Team& team, const Sharded& result, Index panel) {
  const Index column_bytes = (result.rows + (2 * panel) + 1) * size_of(result.dtype);
  const Index most =
      std::max(room_beside_panels(team, result.dtype, result.rows, panel) / column_bytes, panel);
  return ceil_div(result.columns, round_up(ceil_div(result.columns, most), team.worker_count()));
}

void by_slabs(Team& team, const Sharded& start, const Sharded& result, Index width,
              const std::function<void(std::span<const Slab>, Index)>& work) {
  Session& session = team.session();
  const Index round = width * team.worker_count();
  for (Index begin = 0; begin < result.columns; begin += round) {
    const Scope scope(session);
    const Index end = std::min(begin + round, result.columns);
    std::vector<Slab> slabs;
    Sharded homes{
        .dtype = result.dtype, .rows = result.rows, .columns = end, .patch_columns = width};
    for (Index first = begin + (team.rank() * width); first < end; first += team.size() * width) {
      Worker& worker = session.worker(std::ssize(slabs));
      const Matrix slab = worker.allocate(result.dtype, result.rows, std::min(width, end - first));
      const Index given = std::max<Index>(start.columns - first, 0);
      fill(worker, slab, 0);
      fill(worker, slab.from(first + given, given).diagonal(), 1);
      slabs.push_back({&worker, slab, first});
      homes.add_patch(
          0, first,
          worker.is_cpu() ? slab : session.allocate_home(slab.dtype, slab.rows, slab.columns));
    }
    team.move(start.column_range(begin, round),
              homes.block(0, begin, start.rows, start.columns - begin));
    for (size_t i = 0; i < slabs.size(); ++i) {
      const auto given = [&](const Matrix& matrix) {
        return matrix.block(0, 0, start.rows, start.columns - slabs[i].first);
      };
      slabs[i].worker->copy(given(homes.patches[i].matrix), given(slabs[i].columns));
    }
    work(slabs, end);
    for (size_t i = 0; i < slabs.size(); ++i) {
      slabs[i].worker->copy(slabs[i].columns, homes.patches[i].matrix);
    }
    team.move(homes.column_range(begin), result.column_range(begin, round));
  }
}

}  // namespace einfold::linalg::spmd
