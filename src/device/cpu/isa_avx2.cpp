#ifdef __x86_64__
#undef EINFOLD_TARGET
#define EINFOLD_TARGET [[gnu::target("avx2,fma")]]
#include "device/cpu/vector_isa.h"

namespace einfold::cpu {
namespace {

struct Avx2 {
  static constexpr std::string_view name = "avx2";
  static constexpr size_t vector_bytes = 32;
  static constexpr size_t registers = 16;
};

}  // namespace

const Isa& avx2_isa() {
  static constexpr Isa isa = make_isa<Avx2>();
  return isa;
}

}  // namespace einfold::cpu
#endif
