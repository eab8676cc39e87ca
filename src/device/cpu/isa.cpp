#include "device/cpu/isa.h"

#include <cstdlib>

#include "base/errors.h"

namespace einfold::cpu {

std::span<const Isa* const> supported_isas() {
  static const std::vector<const Isa*> supported = [] {
    std::vector<const Isa*> isas;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      if (__builtin_cpu_supports("avx512f")) isas.push_back(&avx512_isa());
      isas.push_back(&avx2_isa());
    }
#endif
    isas.push_back(&baseline_isa());
    return isas;
  }();
  return supported;
}

const Isa& chosen_isa() {
  const char* wanted = std::getenv("EINFOLD_CPU_ISA");
  if (wanted == nullptr || *wanted == '\0') return *supported_isas().front();
  std::string names;
  for (const Isa* isa : supported_isas()) {
    if (isa->name == wanted) return *isa;
    names += concat(names.empty() ? "" : ", ", isa->name);
  }
  fail_value("EINFOLD_CPU_ISA is '", wanted, "', but this processor runs only: ", names, ".");
}

}  // namespace einfold::cpu
