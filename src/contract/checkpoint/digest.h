// Fingerprints that tell one job, or one set of data, from another. Digests guard against
// accidents, not forgery. Checkpoints store digests, so changing one changes the file format.
#pragma once

#include <functional>

#include "contract/schedule/program.h"
#include "store/storage.h"

namespace einfold {

std::string digest_of_text(std::string_view text);

// Covers the tile's elements, of `size` bytes each, in order. Strides do not affect the digest.
std::uint64_t digest_of_tile(const StoredTile& tile, Index size, int threads,
                             const std::function<bool()>& should_stop);

// Covers the offsets and the values of all entries.
std::uint64_t digest_of_entries(const SparseArray& array, const std::function<bool()>& should_stop);

// The labels, extents and types, and which slices are to be summed.
std::string digest_of_job(const Job& job);

// The elements of all operands, and the order of their dimensions in memory.
std::string digest_of_data(const Job& job, std::span<const Storage> storages, int threads,
                           const std::function<bool()>& should_stop);

// For version 1 checkpoints: each stage's loops, its split among devices, and its result's home.
std::string digest_of_program(const Program& program);

}  // namespace einfold
