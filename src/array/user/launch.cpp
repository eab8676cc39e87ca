// A user's kernel as the body of a pass over arrays.
#include <algorithm>

#include "array/backlog.h"
#include "array/user/module.h"
#include "base/errors.h"
#include "base/parallel.h"

namespace einfold::kernels {
namespace {

using arrays::Pass;
using arrays::View;

// The CPU cuts a tile that the caller did not choose into pieces: for its threads, and so that a
// host function's temporaries stay small.
constexpr Index least_piece = Index{1} << 12;
constexpr Index most_piece = Index{1} << 18;

void check_count(Index count, Index most, std::string_view what) {
  if (count > most) fail_value("a kernel takes at most ", most, " ", what, ", not ", count, ".");
}

Extents common_shape(const std::vector<Operand>& operands) {
  if (operands.empty()) fail_value("a kernel needs an array to read, write or update.");
  check_count(count_of(operands), EINFOLD_TILE_ARRAYS, "arrays");
  Extents shape;
  for (const Operand& operand : operands) {
    shape = arrays::broadcast_shapes(shape, operand.array.shape());
  }
  check_count(count_of(shape), EINFOLD_TILE_AXES, "axes");
  return shape;
}

Extents checked_halo(const Operand& operand, const Extents& shape) {
  Extents halo = operand.halo;
  if (halo.size() <= 1) halo.assign(shape.size(), halo.empty() ? 0 : operand.halo.front());
  if (halo.size() != shape.size() || std::ranges::any_of(halo, [](Index h) { return h < 0; })) {
    fail_value("a halo is ", format_shape(operand.halo),
               ", but must be one width, or one for each ", "axis of ", format_shape(shape),
               ", and not negative.");
  }
  if (operand.is_written && !operand.halo.empty()) {
    fail_value(
        "only an array that is just read can have a halo. Give it twice: once to read, and "
        "once to write.");
  }
  for (size_t axis = 0; axis < halo.size(); ++axis) halo[axis] = std::min(halo[axis], shape[axis]);
  return halo;
}

void check_written(const Array& array, int number, const Extents& shape) {
  const std::string name = concat("array ", number, " of the kernel is written, but ");
  if (array.shape() != shape) {
    fail_value(name, "has shape ", format_shape(array.shape()), " and not ", format_shape(shape),
               ". Only what is read can be broadcast.");
  }
  if (!array.is_writable()) fail_value(name, "is read-only.");
}

Extents checked_block(Extents tile, const Extents& shape) {
  if (!tile.empty() && (tile.size() != shape.size() || std::ranges::min(tile) < 0)) {
    fail_value("the tile is ", format_shape(tile), ", but must have an extent for each axis of ",
               format_shape(shape), ", and none that is negative.");
  }
  for (size_t axis = 0; axis < tile.size(); ++axis) {
    if (tile[axis] == 0 || tile[axis] > shape[axis]) tile[axis] = shape[axis];
  }
  return tile;
}

// The array that the kernel gets for an operand. Tiles run in any order, so an operand that
// overlaps another, written operand is replaced by a copy. So is an operand with no memory.
Array stand_in(const std::vector<Operand>& operands, int number) {
  const auto& [array, is_read, is_written, halo] = operands[number];
  bool is_overwritten = false;
  for (int other = 0; other < (is_written ? number : count_of(operands)); ++other) {
    is_overwritten |= operands[other].is_written && operands[other].array.may_overlap(array);
  }
  if (!is_overwritten && arrays::view_of(array).base) return array;
  return is_read ? array.astype(array.dtype()) : arrays::empty(array.shape(), array.dtype());
}

using Body = std::function<void(const Device&, const Queue&, const einfold_tile&)>;

// NOLINTBEGIN(*-constant-array-index): the counts have been checked.
einfold_tile describe(const Pass& pass, const Extents& whole, const arrays::Tile& tile,
                      DeviceId device) {
  einfold_tile described{};
  described.rank = count_of(whole);
  described.device = device.is_cpu() ? -1 : device.ordinal;
  described.array_count = count_of(pass.windows);
  described.size = arrays::volume(tile.region.extents);
  std::ranges::copy(tile.region.origin, std::data(described.origin));
  std::ranges::copy(tile.region.extents, std::data(described.shape));
  std::ranges::copy(whole, std::data(described.whole_shape));
  for (int i = 0; i < described.array_count; ++i) {
    einfold_tile_array& array = described.arrays[i];
    array.data = tile.patches[i].data;
    std::ranges::copy(tile.patches[i].strides, std::data(array.strides));
    std::ranges::copy(pass.windows[i].halo, std::data(array.halo));
    array.dtype = static_cast<std::int32_t>(pass.windows[i].view.dtype);
    array.is_written = pass.windows[i].is_written ? 1 : 0;
  }
  return described;
}

// Splits the outer axes until no piece has more than `most` positions.
void for_each_piece(const einfold_tile& tile, Index most, int threads,
                    const std::function<void(const einfold_tile&)>& visit, int axis = 0) {
  if (tile.size <= most) return visit(tile);
  const Index inner = tile.size / tile.shape[axis];
  const Index length = std::max<Index>(most / inner, 1);
  const Index count = ceil_div(tile.shape[axis], length);
  const bool shares_here = count >= threads || inner <= most;
  parallel_for(count, shares_here ? threads : 1, [&](Index number, int) {
    einfold_tile piece = tile;
    piece.origin[axis] += number * length;
    piece.shape[axis] = std::min(length, tile.shape[axis] - (number * length));
    piece.size = inner * piece.shape[axis];
    for (einfold_tile_array& array : std::span(piece.arrays).first(tile.array_count)) {
      const Index bytes = array.strides[axis] * size_of(static_cast<DType>(array.dtype));
      array.data = static_cast<std::byte*>(array.data) + (number * length * bytes);
    }
    for_each_piece(piece, most, shares_here ? 1 : threads, visit, axis + 1);
  });
}
// NOLINTEND(*-constant-array-index)

void run_tiles(const std::vector<Operand>& operands, const Extents& tile, bool on_host,
               const Body& body) {
  const Extents shape = common_shape(operands);
  Pass pass{.region = {Extents(shape.size()), shape},
            .windows = {},
            .body = {},
            .block = checked_block(tile, shape),
            .on_host = on_host,
            .on_all_devices = !tile.empty()};
  std::vector<Array> given;
  for (int number = 0; number < count_of(operands); ++number) {
    const Operand& operand = operands[number];
    if (operand.is_written) check_written(operand.array, number, shape);
    const Extents halo = checked_halo(operand, shape);
    const View& view = arrays::view_of(given.emplace_back(stand_in(operands, number)));
    pass.windows.push_back({view.broadcast_to(shape), operand.is_read, operand.is_written, halo});
  }
  pass.body = [&](const Device& device, const Queue& queue, const arrays::Tile& each) {
    body(device, queue, describe(pass, shape, each, device.id()));
  };
  arrays::run_now(pass);
  for (int number = 0; number < count_of(operands); ++number) {
    const Array& array = operands[number].array;
    if (operands[number].is_written && !given[number].may_overlap(array))
      array.assign(given[number]);
  }
}

void check_geometry(const Geometry& geometry) {
  if (geometry.threads < 1 || geometry.threads > 1024) {
    fail_value("a block has 1 to 1024 threads, not ", geometry.threads, ".");
  }
  if (geometry.blocks < 0 || geometry.shared_bytes < 0) {
    fail_value("a kernel's blocks and shared bytes cannot be negative.");
  }
}

}  // namespace

void launch(const Module& module, const std::string& kernel, const std::vector<Operand>& operands,
            const std::vector<Parameter>& parameters, const Geometry& geometry) {
  check_count(count_of(parameters), EINFOLD_TILE_PARAMETERS, "numbers");
  check_geometry(geometry);
  // Load the kernel on all devices first, so that a failure to load leaves the arrays unchanged.
  const std::shared_ptr<const arrays::Context> context = arrays::current_context();
  const std::vector<DeviceId>& devices = context->machine.devices;
  std::vector<LoadedKernel> loaded;
  context->together([&] {
    for (const DeviceId device : devices) loaded.emplace_back(module, kernel, device);
  });
  const int threads = context->machine.threads;
  const bool is_cut = context->machine.is_cpu() && geometry.tile.empty();
  run_tiles(
      operands, geometry.tile, false,
      [&](const Device& device, const Queue& queue, einfold_tile tile) {
        tile.parameter_count = count_of(parameters);
        std::ranges::copy(parameters, std::data(tile.parameters));
        const LoadedKernel& own = loaded[std::ranges::find(devices, device.id()) - devices.begin()];
        const Index most =
            is_cut ? std::clamp(tile.size / 8 / threads, least_piece, most_piece) : tile.size;
        for_each_piece(tile, most, threads, [&](const einfold_tile& piece) {
          const Index blocks = ceil_div(std::min<Index>(piece.size, INT32_MAX), geometry.threads);
          own.launch(queue,
                     {piece, geometry.blocks > 0 ? geometry.blocks : static_cast<int>(blocks),
                      geometry.threads, geometry.shared_bytes});
        });
      });
}

void launch(const std::function<void(const einfold_tile&)>& function,
            const std::vector<Operand>& operands, const Extents& tile) {
  if (!function) fail_value("the function to launch is empty.");
  run_tiles(operands, tile, true, [&](const Device&, const Queue&, const einfold_tile& whole) {
    for_each_piece(whole, tile.empty() ? most_piece : whole.size, 1, function);
  });
}

}  // namespace einfold::kernels
