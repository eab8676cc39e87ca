#include "store/scatter.h"

#include <algorithm>
#include <bit>

namespace einfold {

void Scatter::add(Index element, Value value) {
  for (Index part = 0; part < parts_; ++part)
    batch_.push_back({(element * parts_) + part, value[part]});
  if (count_of(batch_) * word_bytes >= decoding_bytes) flush();
}

void Scatter::flush() {
  // Reading a gap of up to a page costs less than another pair of calls.
  constexpr Index widest_gap = 4 * KiB / word_bytes;
  std::ranges::stable_sort(batch_, {}, &Entry::word);
  std::vector<std::uint64_t> words;
  for (auto entry = batch_.begin(); entry != batch_.end();) {
    const Index first = entry->word;
    auto end = entry + 1;
    while (end != batch_.end() && end->word - end[-1].word <= widest_gap &&
           end->word - first < decoding_bytes / word_bytes) {
      ++end;
    }
    words.resize(end[-1].word + 1 - first);
    target_.read(words.data(), count_of(words) * word_bytes, first * word_bytes);
    for (; entry != end; ++entry) {
      std::uint64_t& word = words[entry->word - first];
      word = is_real_ && word != 0
                 ? std::bit_cast<std::uint64_t>(std::bit_cast<double>(word) +
                                                std::bit_cast<double>(entry->bits))
                 : word + entry->bits;
    }
    target_.write(words.data(), count_of(words) * word_bytes, first * word_bytes);
  }
  batch_.clear();
}

}  // namespace einfold
