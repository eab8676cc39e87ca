#include "linalg/call/deal.h"

#include <algorithm>
#include <cmath>

#include "linalg/call/drive.h"
#include "linalg/call/refusal.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// The target size of a round's copies. A small budget does not raise the number of rounds above
// most_rounds: the copies grow instead, and may spill to the scratch file.
constexpr Index ample_round_bytes = 256 * MiB;
constexpr Index most_rounds = 64;

// What one rank can reach of an operand or a result.
struct HeldTensor {
  TensorView part;  // with all the axes of the batch, along which an operand may repeat
  Shape core;       // the shape of one whole member
  bool is_block;
  bool conjugated;
  bool is_shared_file;  // a file that every rank can open
};

HeldTensor held_tensor(const Shape& batch, const Role& role, const Storage& storage) {
  const Tensor& tensor = role.tensor;
  const Shape& whole = tensor.is_block() ? tensor.whole_shape : tensor.shape;
  TensorView view = TensorView::of(tensor, storage);
  Box& box = view.box;
  Shape& strides = view.strides;
  const Index missing = std::ssize(batch) + role.core_ndim - std::ssize(whole);
  box.origin.insert(box.origin.begin(), missing, 0);
  box.extents.insert(box.extents.begin(), missing, 1);
  strides.insert(strides.begin(), missing, 0);
  for (Index axis = 0; axis < std::ssize(batch); ++axis) {
    if (axis >= missing && whole[axis - missing] != 1) continue;
    box.extents[axis] *= batch[axis];
    strides[axis] = 0;
  }
  return {view, Shape(whole.end() - role.core_ndim, whole.end()), tensor.is_block(),
          tensor.conjugated, is_named_file(tensor)};
}

// Treats a vector as a column. Each rank writes only its default_block() of a shared result file.
Matrix member_of(Team& team, const HeldTensor& tensor, const Shape& index, bool is_result) {
  Shape shape = tensor.core;
  shape.resize(2, 1);
  TensorView part = tensor.part;
  part.box.origin.resize(index.size() + 2, 0);
  part.box.extents.resize(index.size() + 2, 1);
  part.strides.resize(index.size() + 2, 0);
  Box box = is_result && tensor.is_shared_file ? default_block(shape, team.rank(), team.size())
                                               : Box::whole(shape);
  box.origin.insert(box.origin.begin(), index.begin(), index.end());
  box.extents.insert(box.extents.begin(), index.size(), 1);
  part = part.window(part.box.intersect(box));
  if (is_result && tensor.is_shared_file) part.storage = team.claim(part, part.storage);

  Matrix patch(part.storage, part.dtype, part.box.extents.end()[-2], part.box.extents.back());
  std::copy_n(part.strides.end() - 2, 2, patch.strides.begin());
  Shards shards{.is_replicated = !tensor.is_block && !(is_result && tensor.is_shared_file)};
  if (!part.box.empty())
    shards.patches = {patch.at(part.box.origin.end()[-2], part.box.origin.back())};
  const Matrix member = team.sharded(part.dtype, shape[0], shape[1], std::move(shards));
  return tensor.conjugated ? member.conj() : member;
}

// Covers the members [first, end), in C order, with a few consecutive boxes.
std::vector<Box> boxes_of_members(const Shape& batch, Index first, Index end) {
  if (batch.empty()) return std::vector<Box>(end - first);
  std::vector<Box> boxes;
  while (first < end) {
    Box box{member_index(batch, first), Shape(batch.size(), 1)};
    Index inner = 1;
    size_t axis = batch.size() - 1;
    for (; axis > 0 && box.origin[axis] == 0 && first + (inner * batch[axis]) <= end; --axis) {
      box.extents[axis] = batch[axis];
      inner *= batch[axis];
    }
    box.extents[axis] = std::min((end - first) / inner, batch[axis] - box.origin[axis]);
    first += box.volume();
    boxes.push_back(std::move(box));
  }
  return boxes;
}

// This rank's members of one round, as a task of their own on dense copies.
class BatchRound {
 public:
  BatchRound(Team& team, const Task& task, std::span<const HeldTensor> tensors, Index first,
             Index end)
      : team_(team),
        task_(task),
        tensors_(tensors),
        first_(first),
        boxes_(boxes_of_members(task.batch, first, end)),
        own_(task) {
    own_.batch = {end - first};
    if (!std::exchange(own_.problem.with_status, true)) {
      own_.results.push_back({"status", 0, {.dtype = DType::int32}});
    }
    for (auto* roles : {&own_.operands, &own_.results}) {
      for (Role& role : *roles) make_room(role);
    }
  }

  void run() {
    Session& session = team_.session();
    const size_t operands = own_.operands.size();
    session.wait();
    for (size_t i = 0; i < operands; ++i) {
      const TensorView& part = tensors_[i].part;
      team_.move({&part, 1}, parts_of(i), count_of(part.strides), part.dtype,
                 !tensors_[i].is_block);
    }
    std::vector<Storage> storages;
    std::ranges::transform(homes_, std::back_inserter(storages), &Matrix::storage);
    drive(session, own_, storages);
    if (!task_.problem.with_status) throw_first_failure();
    session.wait();
    for (size_t i = operands; i < tensors_.size(); ++i) {
      const TensorView& part = tensors_[i].part;
      team_.move(parts_of(i), {&part, 1}, count_of(part.strides), part.dtype,
                 tensors_[i].is_shared_file);
    }
  }

 private:
  void make_room(Role& role) {
    Shape shape(role.tensor.shape.end() - role.core_ndim, role.tensor.shape.end());
    const Matrix home =
        team_.session().allocate_home(role.tensor.dtype, Box::whole(shape).volume(), own_.batch[0]);
    shape.insert(shape.begin(), own_.batch[0]);
    role.tensor = {.dtype = home.dtype,
                   .shape = shape,
                   .strides = c_order_strides(shape),
                   .place = home.storage.device.place,
                   .conjugated = role.tensor.conjugated};
    homes_.push_back(home);
  }

  std::vector<TensorView> parts_of(size_t tensor) const {
    const Shape& core = tensors_[tensor].core;
    std::vector<TensorView> parts;
    Index done = 0;
    for (Box box : boxes_) {
      const Matrix home = homes_[tensor].column_range(done, box.volume());
      done += box.volume();
      box.extents.insert(box.extents.end(), core.begin(), core.end());
      box.origin.resize(box.extents.size());
      parts.push_back(TensorView::dense(box, home.storage, home.dtype));
    }
    return parts;
  }

  // Collective. Every rank throws the error of the first failed member, whichever rank has it.
  void throw_first_failure() {
    Session& session = team_.session();
    const std::vector<Index> codes = session.host().fetch<Index>(homes_.back(), DType::int64);
    const auto failed = std::ranges::find_if(codes, [](Index code) { return code != 0; });
    const Index member = failed - codes.begin();
    const Index position = team_.least(failed == codes.end() ? size_limit : first_ + member);
    const bool is_own = failed != codes.end() && position == first_ + member;
    bool is_a_finite = false;
    if (own_.operands.size() == 2 && (is_own || session.dry())) {
      const Matrix a = homes_[0].column_range(is_own ? member : 0, 1);
      is_a_finite = std::isfinite(sizes_of(session, a, task_.dtype)[0].largest);
    }
    if (position == size_limit) return;
    const Index code = team_.least(is_own ? *failed : size_limit);
    const Index operand = team_.largest(code == EINFOLD_NOT_FINITE && is_a_finite ? 1 : 0);
    fail_member(task_, position, code, operand);
  }

  Team& team_;
  const Task& task_;
  std::span<const HeldTensor> tensors_;
  Index first_;
  std::vector<Box> boxes_;
  Task own_;
  std::vector<Matrix> homes_;  // a dense copy of each tensor, with a column for each member
};

// Runs each rank's share as one process would, in rounds of a bounded size.
void deal_members(Team& team, const Task& task, std::span<HeldTensor> tensors) {
  team.session().note("batch dealt to ranks");
  Index member_bytes = 1;
  for (const HeldTensor& tensor : tensors) {
    member_bytes += Box::whole(tensor.core).volume() * size_of(tensor.part.dtype);
  }
  const Index most = ceil_div(task.members(), team.size());
  const Index count = std::max(std::min(team.terms().room / 2, ample_round_bytes) / member_bytes,
                               ceil_div(most, most_rounds));
  const Index begin = share_begin(task.members(), team.size(), team.rank());
  const Index end = share_begin(task.members(), team.size(), team.rank() + 1);
  for (HeldTensor& result : tensors.subspan(task.operands.size())) {
    if (!result.is_shared_file) continue;
    const TensorView members =
        TensorView::dense(Box::whole({task.members(), Box::whole(result.core).volume()}),
                          result.part.storage, result.part.dtype);
    result.part.storage = team.claim(
        members.window({{begin, 0}, {end - begin, members.box.extents[1]}}), members.storage);
  }
  for (Index done = 0; done < most; done += count) {
    const Scope scope(team.session());
    BatchRound(team, task, tensors, std::min(begin + done, end),
               std::min(begin + done + count, end))
        .run();
  }
  team.deliver_claims();
}

}  // namespace

void deal_task(Team& team, const SharedTask& task, std::span<const Storage> storages) {
  if (team.is_alone()) return drive(team.session(), task.own, storages);
  const Task& whole = task.whole;
  std::vector<HeldTensor> tensors;
  for (const auto* roles : {&task.own.operands, &task.own.results}) {
    for (const Role& role : *roles) {
      tensors.push_back(
          held_tensor(whole.batch, role, storages.empty() ? Storage{} : storages[tensors.size()]));
    }
  }
  if (whole.members() >= team.size() || whole.m == 0 || whole.n == 0) {
    return deal_members(team, whole, tensors);
  }
  for (Index position = 0; position < whole.members(); ++position) {
    const Shape index = member_index(whole.batch, position);
    std::vector<Matrix> matrices;
    for (const HeldTensor& tensor : tensors) {
      matrices.push_back(member_of(team, tensor, index, matrices.size() >= whole.operands.size()));
    }
    drive_member(team.session(), whole, std::move(matrices), position);
    // A later save would still need to read what is claimed.
    if (team.session().checkpoint() == nullptr) team.deliver_claims();
  }
  team.deliver_claims();
}

}  // namespace einfold::linalg
