#include "runtime/shared_part.h"

#include <bit>
#include <cstring>
#include <filesystem>

#include "base/errors.h"
#include "base/trace.h"
#include "runtime/fragments.h"
#include "store/scratch_space.h"

namespace einfold {
namespace {

// Stripes are dealt to the ranks in turn, and a shared page belongs to the owner of its stripe. So
// rank 0 owns the header's page, and no page changes its owner between deliveries.
constexpr Index stripe_bytes = MiB;

// To write again this much of a gap between fragments costs about as much as one more write.
constexpr Index sector_bytes = 4 * KiB;

// A window of the file in memory, in which the fragments of all ranks meet.
class Assembly {
 public:
  // Reads the gaps between the fragments, where they are short enough to be written again.
  Assembly(const File& file, Span window, std::span<const Fragments> parts, std::byte* memory)
      : file_(file), window_(window), memory_(memory) {
    std::vector<Stretch> sectors(ceil_div(window.size(), sector_bytes));
    for (const Fragments& fragments : parts) {
      fragments.for_each(window, [&](Span fragment, Index /*place*/) {
        while (!fragment.empty()) {
          const Index sector = (fragment.begin - window.begin) / sector_bytes;
          const Index end = std::min(fragment.end, window.begin + ((sector + 1) * sector_bytes));
          sectors[sector].add({{fragment.begin, end}, end - fragment.begin});
          fragment.begin = end;
        }
      });
    }
    for (size_t i = 0; i < sectors.size(); ++i) {
      if (sectors[i].filled == 0) continue;
      if (i == 0 || sectors[i - 1].filled == 0) stretches_.emplace_back();
      stretches_.back().add(sectors[i]);
    }
    for (const auto& [span, filled] : stretches_) {
      if (filled < span.size()) file.read(at(span.begin), span.size(), span.begin);
    }
  }

  void take(const Fragments& fragments, const std::byte* packed) const {
    fragments.for_each(window_, [&](Span fragment, Index /*place*/) {
      std::memcpy(at(fragment.begin), packed, fragment.size());
      packed += fragment.size();
    });
  }

  void write() const {
    for (const auto& [span, filled] : stretches_)
      file_.write(at(span.begin), span.size(), span.begin);
  }

 private:
  struct Stretch {
    Span span{size_limit, 0};
    Index filled = 0;  // by fragments

    void add(const Stretch& other) {
      span = {std::min(span.begin, other.span.begin), std::max(span.end, other.span.end)};
      filled += other.filled;
    }
  };

  std::byte* at(Index offset) const { return memory_ + (offset - window_.begin); }

  const File& file_;
  Span window_;
  std::byte* memory_;
  std::vector<Stretch> stretches_;
};

// Finds the windows that have fragments. Every rank computes the same rounds.
class Rounds {
 public:
  Rounds(std::span<const Fragments> parts, Index window_bytes)
      : parts_(parts), window_bytes_(window_bytes), windows_(parts.size()) {}

  // Moves on to the next round, if there is one.
  bool advance() {
    if (!advance_within_stripes()) take_stripes();
    return std::ranges::any_of(windows_, [](Span window) { return !window.empty(); });
  }

  Span window_of(int owner) const { return windows_[owner]; }  // empty if it has none

 private:
  Span window_from(Index offset) const {
    Index next = size_limit;
    for (const Fragments& fragments : parts_) next = std::min(next, fragments.next(offset));
    const Index begin = round_down(next, window_bytes_);
    return {begin, next == size_limit ? begin : begin + window_bytes_};
  }

  bool advance_within_stripes() {
    bool is_left = false;
    for (Span& window : windows_) {
      if (window.empty()) continue;
      const Index end = round_up(window.end, stripe_bytes);
      window = window.end < end ? window_from(window.end) : Span{};
      if (window.begin >= end) window = {};
      is_left = is_left || !window.empty();
    }
    return is_left;
  }

  // Takes the next stripes that have fragments, until an owner would get a second one.
  void take_stripes() {
    for (Span window = window_from(taken_); !window.empty(); window = window_from(taken_)) {
      Span& own = windows_[window.begin / stripe_bytes % count_of(windows_)];
      if (!own.empty()) return;
      own = window;
      taken_ = round_up(window.end, stripe_bytes);
    }
  }

  std::span<const Fragments> parts_;
  Index window_bytes_;
  std::vector<Span> windows_;  // of each rank
  Index taken_ = 0;
};

}  // namespace

class SharedPart::Held : public File::Diversion {
 public:
  Held(const TensorView& part, const std::string& scratch)
      : fragments(part), file(*part.storage.file), handle(file.diverted(*this)) {
    if (fragments.bytes() <= Fragments::most_of_run) {
      memory_.resize(fragments.bytes());
      return;
    }
    try {
      scratch_.emplace(scratch, fragments.bytes());
    } catch (const Error&) {
      // The result's own folder is the one that was chosen for data of this size.
      const std::string folder = std::filesystem::path(file.name()).parent_path();
      if (!try_scratch(folder.empty() ? "." : folder)) throw;
    }
  }

  void read(void* target, Index bytes, Index offset) const override {
    const Span range{offset, offset + bytes};
    if (fragments.bytes_in(range) < bytes) file.read(target, bytes, offset);
    fragments.for_each(range, [&](Span fragment, Index place) {
      load(static_cast<std::byte*>(target) + (fragment.begin - offset), fragment.size(), place);
    });
  }

  void write(const void* source, Index bytes, Index offset) override {
    const auto at = [&](Index position) {
      return static_cast<const std::byte*>(source) + (position - offset);
    };
    Index done = offset;
    fragments.for_each({offset, offset + bytes}, [&](Span fragment, Index place) {
      file.write(at(done), fragment.begin - done, done);
      store(at(fragment.begin), fragment.size(), place);
      done = fragment.end;
    });
    file.write(at(done), offset + bytes - done, done);
  }

  // Gives the fragments the file's present bytes, a window at a time.
  void fill(std::span<std::byte> buffer) {
    for (Index begin = fragments.next(0); begin < size_limit;) {
      Span range{begin, begin + std::min(Fragments::page_bytes, std::ssize(buffer))};
      Index end = begin;
      fragments.for_each(range, [&](Span fragment, Index /*place*/) { end = fragment.end; });
      range.end = end;
      file.read(buffer.data(), range.size(), begin);
      fragments.for_each(range, [&](Span fragment, Index place) {
        store(&buffer[fragment.begin - begin], fragment.size(), place);
      });
      begin = fragments.next(end);
    }
  }

  // Puts the fragments of a window one after another. Those of short runs take a single read.
  void pack(Span window, std::byte* packed) const {
    Span places;
    const auto load_places = [&] {
      if (!places.empty()) load(packed, places.size(), places.begin);
      packed += places.size();
    };
    fragments.for_each(window, [&](Span fragment, Index place) {
      if (place != places.end) {
        load_places();
        places.begin = place;
      }
      places.end = place + fragment.size();
    });
    load_places();
  }

  const Fragments fragments;
  const File& file;
  const File handle;

 private:
  bool try_scratch(const std::string& folder) try {
    scratch_.emplace(folder, fragments.bytes());
    return true;
  } catch (const Error&) {
    return false;
  }

  void load(std::byte* target, Index bytes, Index place) const {
    if (scratch_) return scratch_->file().read(target, bytes, scratch_->offset() + place);
    std::memcpy(target, &memory_[place], bytes);
  }

  void store(const std::byte* source, Index bytes, Index place) {
    if (scratch_) return scratch_->file().write(source, bytes, scratch_->offset() + place);
    std::memcpy(&memory_[place], source, bytes);
  }

  std::vector<std::byte> memory_;
  std::optional<ScratchSpace> scratch_;
};

SharedPart::SharedPart(Redistributor& redistributor, const TensorView& part, bool is_read)
    : redistributor_(&redistributor) {
  if (redistributor.group().size() == 1) return;
  held_ = std::make_unique<Held>(part, redistributor.scratch());
  const MessageBuffers& buffers = redistributor.buffers();
  if (is_read) held_->fill({buffers.host_buffer(0), static_cast<size_t>(buffers.bytes())});
}

SharedPart::SharedPart(SharedPart&& other) noexcept = default;
SharedPart& SharedPart::operator=(SharedPart&& other) noexcept = default;
SharedPart::~SharedPart() = default;

Storage SharedPart::diverted(Storage storage) const {
  if (held_) storage.file = &held_->handle;
  return storage;
}

Index SharedPart::scratch_bytes(const TensorView& part) {
  const Index bytes = Fragments(part).bytes();
  return bytes > Fragments::most_of_run ? bytes : 0;
}

void SharedPart::deliver() {
  const std::unique_ptr<Held> held = std::move(held_);
  if (!held) return;
  Group& group = redistributor_->group();
  const TraceSpan span("message", "write shared pages", held->fragments.bytes());
  std::vector<Fragments> parts;
  for (const std::string& text : group.gather_text(held->fragments.text()))
    parts.emplace_back(text);

  // One buffer has the window, and the other a message in each direction.
  const MessageBuffers& buffers = redistributor_->buffers();
  const auto window_bytes = static_cast<Index>(
      std::bit_floor<std::uint64_t>(std::min(buffers.bytes() / 2, stripe_bytes)));
  std::byte* outgoing = buffers.host_buffer(1);
  std::byte* incoming = outgoing + window_bytes;

  // There is no roll call for each message. So a rank that fails still sends and receives them all.
  std::exception_ptr failure;
  const auto attempt = [&](const auto& step) {
    try {
      if (!failure) step();
    } catch (...) {
      failure = std::current_exception();
    }
  };
  for (Rounds rounds(parts, window_bytes); rounds.advance();) {
    const Span own = rounds.window_of(group.rank());
    std::optional<Assembly> assembly;
    attempt([&] { assembly.emplace(held->file, own, parts, buffers.host_buffer(0)); });
    for (int distance = 0; distance < group.size(); ++distance) {
      const int taker = (group.rank() + distance) % group.size();
      const int giver = (group.rank() + group.size() - distance) % group.size();
      const Message send{taker, outgoing, held->fragments.bytes_in(rounds.window_of(taker))};
      const Message receive{giver, incoming, parts[giver].bytes_in(own)};
      attempt([&] { held->pack(rounds.window_of(taker), outgoing); });
      group.post({&send, 1}, {&receive, 1}).wait();
      if (distance > 0) redistributor_->count_sent(send.bytes);
      attempt([&] { assembly->take(parts[giver], incoming); });
    }
    attempt([&] { assembly->write(); });
  }
  if (failure) std::rethrow_exception(failure);
  group.roll_call();
}

}  // namespace einfold
