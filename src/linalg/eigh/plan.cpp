#include "linalg/eigh/plan.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/eigh_sizes.h"

namespace einfold::linalg::two_stage {
namespace {

// Block sizes follow from how many columns a device holds. The first stage reads the whole triangle
// once for each band's width of columns, so the band is narrowed last.
constexpr Index columns_for_full_band = 1280;

// The kernel that undoes the chase fills an H100 with this many columns, or half as many complex.
constexpr Index widest_slab = Index{132} * 128;

// A run with more blocks, strips or slabs would seem to hang, so a budget that small is refused.
constexpr Index most_blocks = 128;
constexpr Index most_strips = 256;
constexpr Index most_slabs = 64;

// On each worker, the reduction needs about this many times plan.band whole columns.
Index bands_in_room(const Plan& plan) { return plan.sides == 1 ? 18 : 22; }

// Covers the alignment padding of a few allocations.
constexpr Index slack = 8 * Stack::alignment;

// Routines address only their own device's memory, so one that holds the matrix or vectors works
// alone, in place.
std::vector<Worker*> workers_for(Session& session, DeviceId device, const Matrix& vectors) {
  std::vector<Worker*> workers;
  for (int number = 0; number < session.worker_count(); ++number) {
    Worker& worker = session.worker(number);
    if (worker.id() == device || (!vectors.empty() && worker.holds(vectors))) return {&worker};
    workers.push_back(&worker);
  }
  return workers;
}

// What the back-transformation needs beside its slab and two tiles of `panel` rows.
Index scratch_bytes(const Plan& plan, Index room) {
  const Index column = plan.column_bytes();
  const Index for_chase =
      (2 * plan.block * column) + unchase_workspace(plan.order, plan.band, plan.is_complex());
  const Index for_band = plan.panel * ((2 * column) + (plan.panel * size_of(plan.dtype)));
  const Index for_merges = std::min(room / 3, 5 * merge_columns * column / 2);
  const Index for_table = 16 * plan.order * size_of(DType::float64);
  return std::max({for_chase, for_band, for_merges, for_table}) + slack;
}

// Clamps `most` to [low, high], then rounds it down to a power of two.
Index power_of_two(Index most, Index low, Index high) {
  return static_cast<Index>(std::bit_floor(static_cast<size_t>(std::clamp(most, low, high))));
}

// `columns` is how many whole columns are to take the room of the leaves' vectors.
Index leaf_for(Index order, Index columns, Index least) {
  const auto side = static_cast<Index>(std::sqrt(std::min(columns, order) * order));
  return power_of_two(std::max(side / 4, least), 4, 256);
}

// A block is one panel, so that the ranks' shares stay even as the matrix shrinks.
void size_for_ranks(Plan& plan) {
  const Index columns = plan.team.terms().room / plan.column_bytes();
  const Index share = plan.order / plan.team.worker_count();
  const Index least = power_of_two(plan.order / most_strips, 2, full_band);
  plan.band = power_of_two(std::min(columns / bands_in_room(plan), share / 4), least, full_band);
  plan.panel = 2 * plan.band;
  if (plan.band == full_band) {
    plan.panel = power_of_two(std::min(columns / 16, share / 8), sweeps_per_pass, 1024);
    plan.padding = 4;
  }
  plan.block = plan.panel;
  plan.leaf = leaf_for(plan.order, std::min(columns, share), 2 * least);
}

}  // namespace

Matrix Plan::allocate_home(DType type, Index rows, Index columns) const {
  const Index buffers = std::max(bands_in_room(*this) * band, order / 14) * column_bytes();
  return team.session().allocate_home(type, rows, columns, lead().is_cpu() ? buffers : 0);
}

Index Plan::block_bytes(Index number) const {
  const Index elements = round_up(block_rows(number), padding) * block_columns(number);
  return round_up(elements * size_of(dtype), Stack::alignment);
}

Index Plan::triangle_bytes() const {
  Index bytes = 0;
  for (Index number = 0; number < block_count(); ++number) bytes += block_bytes(number);
  return bytes;
}

Index Plan::least_slab() const { return ceil_div(order, most_slabs); }

SlabPlan Plan::slabs_for(const Matrix& vectors) const {
  const bool in_place = team.is_alone() && is_ready(lead(), vectors, dtype);
  Worker* only = team.is_alone() && workers.size() == 1 ? &lead() : nullptr;
  const Index room = team.is_alone() ? lead().available() : team.terms().room;
  const Index each = (in_place ? 0 : column_bytes()) + (2 * panel * size_of(dtype));
  const Index most =
      std::max(std::min((room - scratch_bytes(*this, room)) / each, widest_slab), least_slab());
  const Index slabs =
      round_up(ceil_div(vectors.columns(), most), only != nullptr ? 1 : team.worker_count());
  return {ceil_div(vectors.columns(), slabs), false, only, in_place, padding};
}

// A column also has its real parts, and a spare copy of those.
SlabPlan Plan::slabs_to_apply(const Matrix& x) const {
  Worker* only = team.is_alone() && workers.size() == 1 ? &lead() : nullptr;
  const Index room = team.is_alone() ? lead().available() : team.terms().room;
  const Index each = ((3 * round_up(order, padding)) + (2 * panel)) * size_of(x.dtype);
  const Index most =
      std::max((room - scratch_bytes(*this, room)) / each, ceil_div(x.columns(), most_slabs));
  const Index slabs =
      round_up(ceil_div(x.columns(), most), only != nullptr ? 1 : team.worker_count());
  // Each slab reads all the reflectors, so a few columns stay together.
  const Index width = std::max(ceil_div(x.columns(), slabs), std::min<Index>(most, full_band));
  return {width, false, only, false, padding};
}

Plan make_plan(Team& team, Index order, DType dtype, DeviceId device, const Matrix& vectors,
               int sides) {
  Plan plan{team, order, dtype, workers_for(team.session(), device, vectors), sides, 0, 0, 0,
            0,    1,     false};
  if (!team.is_alone()) {
    size_for_ranks(plan);
    return plan;
  }
  const Index room = plan.lead().available();
  // On the CPU, stored blocks and working buffers share one budget. The buffers get this much.
  const Index working = plan.lead().is_cpu() ? std::min(room / 2, GiB) : room;
  const Index columns = working / plan.column_bytes();
  const Index least = power_of_two(order / most_blocks, 4, size_limit);
  // The squares of a panel's width take as much room however short the columns are.
  const bool has_room =
      std::min(columns, working / (size_of(dtype) * Index{2} * full_band)) >= columns_for_full_band;
  if (has_room || least > full_band) {
    plan.band = full_band;
    plan.panel = power_of_two(std::min(columns / 16, order / 32), sweeps_per_pass, 1024);
    plan.block = std::max(power_of_two(std::min(columns / 8, order / 8), plan.panel, 2048), least);
    plan.padding = 4;  // BLAS is faster on aligned columns
  } else {
    plan.band =
        power_of_two(std::min(columns / bands_in_room(plan), order / 2), least / 2, full_band / 2);
    plan.panel = plan.block = 2 * plan.band;
  }
  plan.leaf = leaf_for(order, columns, least);
  // An SVD's leaf takes five squares on the host, of whose memory the homes leave an eighth.
  const Index on_host = team.session().host().available() / 8 / size_of(DType::float64);
  while (sides == 2 && plan.leaf > least && 6 * plan.leaf * plan.leaf > on_host) plan.leaf /= 2;

  const Index rest =
      room - (sides * ((2 * plan.triangle_bytes()) + (plan.panel * plan.column_bytes())));
  const bool in_place = sides == 1 && is_ready(plan.lead(), vectors, dtype);
  const Index panels = ((2 * sides) + 1) * plan.panel;
  const Index slab = in_place ? 0 : std::min({vectors.columns(), order / 4, widest_slab});
  plan.keeps_reflectors =
      plan.workers.size() == 1 &&
      rest >= scratch_bytes(plan, rest) + ((slab + panels) * plan.column_bytes());
  return plan;
}

}  // namespace einfold::linalg::two_stage
