#include "device/cpu/vector_isa.h"

namespace einfold::cpu {
namespace {

// What every processor of the architecture has.
struct Baseline {
  static constexpr size_t vector_bytes = 16;
#ifdef __aarch64__
  static constexpr std::string_view name = "neon";
  static constexpr size_t registers = 32;
#else
  static constexpr std::string_view name = "baseline";
  static constexpr size_t registers = 16;
#endif
};

}  // namespace

const Isa& baseline_isa() {
  static constexpr Isa isa = make_isa<Baseline>();
  return isa;
}

}  // namespace einfold::cpu
