#include "store/inflater.h"

#include <new>

#include "base/errors.h"

namespace einfold {

Inflater::Inflater(bool gzip, std::string source) : source_(std::move(source)) {
  if (inflateInit2(&stream_, gzip ? MAX_WBITS + 16 : -MAX_WBITS) != Z_OK) throw std::bad_alloc();
}

Inflater::~Inflater() { inflateEnd(&stream_); }

bool Inflater::inflate(std::span<const char>& input, std::span<char>& output) {
  stream_.next_in = reinterpret_cast<const Bytef*>(input.data());
  stream_.avail_in = input.size();
  stream_.next_out = reinterpret_cast<Bytef*>(output.data());
  stream_.avail_out = output.size();
  const int status = ::inflate(&stream_, Z_NO_FLUSH);
  input = input.last(stream_.avail_in);
  output = output.last(stream_.avail_out);
  if (status == Z_MEM_ERROR) throw std::bad_alloc();
  if (status == Z_STREAM_END) return inflateReset(&stream_) == Z_OK;
  if (status == Z_OK || status == Z_BUF_ERROR) return false;
  fail_value(source_, " is damaged: its compressed data has an error (",
             stream_.msg == nullptr ? "unknown" : stream_.msg, "). Copy or write it again.");
}

}  // namespace einfold
