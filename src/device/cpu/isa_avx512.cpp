#ifdef __x86_64__
#undef EINFOLD_TARGET
#define EINFOLD_TARGET [[gnu::target("avx512f,avx2,fma")]]
#include "device/cpu/vector_isa.h"

namespace einfold::cpu {
namespace {

struct Avx512 {
  static constexpr std::string_view name = "avx512";
  static constexpr size_t vector_bytes = 64;
  static constexpr size_t registers = 32;
};

}  // namespace

const Isa& avx512_isa() {
  static constexpr Isa isa = make_isa<Avx512>();
  return isa;
}

}  // namespace einfold::cpu
#endif
