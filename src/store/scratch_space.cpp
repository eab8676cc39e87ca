#include "store/scratch_space.h"

#include <algorithm>
#include <map>

#include "base/fork_safe_mutex.h"

namespace einfold {
namespace {

// File systems free only whole blocks.
constexpr Index scratch_block_bytes = 4 * KiB;

ForkSafeMutex& scratch_mutex() {
  static auto& mutex = *new ForkSafeMutex;
  return mutex;
}

}  // namespace

struct ScratchSpace::SharedScratch {
  File file;
  std::map<Index, Index> ranges{};  // from the offset of each range in use to its end
  Index packed_end = 0;             // no gap lies before this offset

  Index first_gap(Index bytes) {
    auto next = ranges.lower_bound(packed_end);
    for (; next != ranges.end() && next->first == packed_end; ++next) packed_end = next->second;
    Index offset = packed_end;
    for (; next != ranges.end() && next->first - offset < bytes; ++next) offset = next->second;
    return offset;
  }
};

ScratchSpace::ScratchSpace(const std::string& folder, Index bytes) {
  static auto& latest = *new std::map<std::string, std::weak_ptr<SharedScratch>>;
  std::unique_lock lock(scratch_mutex());
  shared_ = latest[folder].lock();
  if (!shared_ || shared_->file.is_inherited() || !shared_->file.are_descriptors_scarce()) {
    shared_ =
        std::make_shared<SharedScratch>(SharedScratch{File::scratch(folder, "the --scratch file")});
    latest[folder] = shared_;
  }
  const Index rounded = round_up(std::max<Index>(bytes, 1), scratch_block_bytes);
  offset_ = shared_->first_gap(rounded);
  shared_->ranges.emplace(offset_, offset_ + rounded);
  // Reserving can take seconds, and only a shared file needs its threads to take turns.
  if (shared_->ranges.size() == 1 && !shared_->file.are_descriptors_scarce()) lock.unlock();
  try {
    shared_->file.reserve(bytes, offset_);
  } catch (...) {
    if (lock.owns_lock()) lock.unlock();
    release();
    throw;
  }
}

ScratchSpace::~ScratchSpace() { release(); }

void ScratchSpace::release() {
  if (shared_->file.is_inherited()) return;  // the parent process still uses the range
  const std::scoped_lock lock(scratch_mutex());
  const Index end = shared_->ranges.extract(offset_).mapped();
  shared_->packed_end = std::min(shared_->packed_end, offset_);
  if (!shared_->ranges.empty()) shared_->file.discard(end - offset_, offset_);
}

const File& ScratchSpace::file() const { return shared_->file; }

}  // namespace einfold
