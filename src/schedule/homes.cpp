#include "schedule/homes.h"

#include <algorithm>

#include "schedule/arena.h"
#include "schedule/in_place.h"

namespace einfold {
namespace {

bool is_looped(const Tiling& tiling, Label label) {
  return std::ranges::count(tiling.loops, label, &Loop::label) > 0;
}

// An intermediate on its way from one stage to another.
struct Guest {
  int producer;
  int consumer;
  int input;  // its place in the consumer's piece
  Index bytes;
};

class Host {
 public:
  Host(const CutRequest& request, const std::vector<StepGroup>& groups)
      : request_(request), job_(request.job), groups_(groups), allowance_(request.machine) {
    std::vector<int> stage_of(request.whole.size());
    for (const StepGroup& group : groups) {
      const int stage = stage_of[group.steps.back()] = count_of(housing_.pieces);
      const Piece& piece = housing_.pieces.emplace_back(extract_piece(request.whole, group.steps));
      for (int i = 0; i < count_of(piece); ++i) {
        if (!piece[i].is_input() || piece[i].home) continue;
        const auto elements = static_cast<Index>(job_.expression.volume(piece[i].labels));
        guests_.push_back(
            {stage_of[piece[i].number], stage, i, elements * size_of(job_.work_type)});
      }
    }
    std::ranges::stable_sort(guests_, std::greater{}, &Guest::bytes);
  }

  std::optional<Housing> run(Lodging lodging) {
    const bool is_vacant = !request_.final_copy && job_.output.update != Update::added;
    if (lodging != Lodging::none && is_vacant && job_.output.dtype == job_.work_type) {
      lodge_in_output(lodging);
    }
    std::array arenas{ArenaLayout(allowance_.rest[0]), ArenaLayout(allowance_.rest[1]),
                      ArenaLayout(allowance_.rest[2])};
    for (const Guest& guest : guests_) {
      if (!rest_somewhere(guest, arenas)) return std::nullopt;
    }
    std::ranges::transform(arenas, housing_.rest_bytes.begin(), &ArenaLayout::size);
    return std::move(housing_);
  }

 private:
  Value& value_of(const Guest& guest) { return housing_.pieces[guest.consumer][guest.input]; }

  // Looped labels go outermost, so that the tiles of both stages are long runs.
  Labels layout_of(const Guest& guest) {
    Labels labels = value_of(guest).labels;
    for (const int stage : {guest.consumer, guest.producer}) {
      std::ranges::stable_partition(
          labels, [&](Label label) { return is_looped(groups_[stage].tiling, label); });
    }
    return labels;
  }

  void settle(const Guest& guest, const Labels& labels, const Home& home) {
    const Value settled = value_at(labels, home);
    for (Value* value : {&value_of(guest), &housing_.pieces[guest.producer].back()}) {
      value->labels = settled.labels;
      value->home = settled.home;
    }
  }

  // Follows the chain of largest inputs down from the last stage, for as long as each fits.
  void lodge_in_output(Lodging lodging) {
    for (int stage = count_of(groups_) - 1;;) {
      const auto guest = std::ranges::find(guests_, stage, &Guest::consumer);
      if (guest == guests_.end()) return;
      const Value& result = housing_.pieces[stage].back();
      const Labels labels = layout_of(*guest);
      Labels pinned = labels;
      std::erase_if(pinned, [&](Label label) {
        return !has(result.labels, label) ||
               (lodging == Lodging::looped_labels && !is_looped(groups_[stage].tiling, label));
      });
      const auto strides = strides_inside(result, labels, pinned, job_.expression.extents);
      if (!strides) return;
      Home home = job_.output;
      home.strides = *strides;
      home.update = Update::plain;
      settle(*guest, labels, home);
      housing_.lodged = true;
      stage = guest->producer;
      guests_.erase(guest);
    }
  }

  bool rest_somewhere(const Guest& guest, std::array<ArenaLayout, rest_count>& arenas) {
    for (const Rest place : {Rest::device, Rest::host, Rest::scratch}) {
      const auto offset = arenas[static_cast<size_t>(place)].place(
          guest.bytes, buffer_alignment(static_cast<double>(guest.bytes)), guest.producer,
          guest.consumer);
      if (!offset) continue;
      const Labels labels = layout_of(guest);
      Shape shape;
      for (const Label label : labels) shape.push_back(job_.expression.extents[label]);
      settle(guest, labels,
             {location_of(place, request_.machine), job_.work_type, job_.rest_storage(place),
              *offset, c_order_strides(shape)});
      return true;
    }
    return false;
  }

  const CutRequest& request_;
  const Job& job_;
  const std::vector<StepGroup>& groups_;
  Allowance allowance_;
  std::vector<Guest> guests_;
  Housing housing_;
};

}  // namespace

std::optional<Housing> assign_homes(const CutRequest& request, const std::vector<StepGroup>& groups,
                                    Lodging lodging) {
  return Host(request, groups).run(lodging);
}

}  // namespace einfold
