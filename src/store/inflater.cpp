#include "store/inflater.h"

#include <dlfcn.h>

#include <new>

#include "base/errors.h"
#include "store/symbol.h"

namespace einfold {
namespace {

constexpr int zlib_stream_end = 1;
constexpr int zlib_out_of_memory = -4;
constexpr int zlib_no_progress = -5;

struct Zlib {
  void* library = dlopen("libz.so.1", RTLD_NOW | RTLD_LOCAL);
  std::string failure = library == nullptr ? dlerror() : "";

  Symbol<int(Inflater::Stream*, int, const char*, int)> start{library, "inflateInit2_", failure};
  Symbol<int(Inflater::Stream*, int)> inflate{library, "inflate", failure};
  Symbol<int(Inflater::Stream*)> reset{library, "inflateReset", failure};
  Symbol<int(Inflater::Stream*)> end{library, "inflateEnd", failure};
  Symbol<unsigned long(unsigned long, const char*, unsigned)> crc{library, "crc32", failure};
};

const Zlib& zlib() {
  static const Zlib loaded;
  return loaded;
}

}  // namespace

std::optional<std::uint32_t> continue_crc(std::uint32_t crc, std::span<const char> bytes) {
  if (!zlib().failure.empty()) return std::nullopt;
  return bytes.empty() ? crc : zlib().crc(crc, bytes.data(), bytes.size());
}

Inflater::Inflater(bool gzip, std::string source) : source_(std::move(source)) {
  if (!zlib().failure.empty()) {
    fail_setup(source_, " is compressed, but zlib did not load: ", zlib().failure,
               ".\n  Install zlib (zlib1g on Debian), or save the array uncompressed.");
  }
  constexpr int window_bits = 15;
  if (zlib().start(&stream_, gzip ? window_bits + 16 : -window_bits, "1", sizeof stream_) != 0) {
    throw std::bad_alloc();
  }
}

Inflater::~Inflater() { zlib().end(&stream_); }

bool Inflater::inflate(std::span<const char>& input, std::span<char>& output) {
  stream_.next_in = input.data();
  stream_.avail_in = input.size();
  stream_.next_out = output.data();
  stream_.avail_out = output.size();
  const int status = zlib().inflate(&stream_, 0);
  input = input.last(stream_.avail_in);
  output = output.last(stream_.avail_out);
  if (status == zlib_out_of_memory) throw std::bad_alloc();
  if (status == zlib_stream_end) return zlib().reset(&stream_) == 0;
  if (status == 0 || status == zlib_no_progress) return false;
  fail_value(source_, " is damaged: its compressed data has an error (",
             stream_.message == nullptr ? "unknown" : stream_.message,
             "). Copy or write it again.");
}

}  // namespace einfold
