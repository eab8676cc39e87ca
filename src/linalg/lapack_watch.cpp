#include "linalg/lapack_watch.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <complex>
#include <map>
#include <utility>

#include "base/text.h"
#include "device/cpu/blas_library.h"

namespace einfold::linalg {
namespace {

// A thread gets through this many bytes of a product's multiplications in under half a second.
constexpr double multiplied_bytes_between_polls = 4e10;
constexpr Index least_polled_columns = 128;

struct Watch {
  const std::function<void()>& poll;
  int threads;
  std::exception_ptr thrown{};
};
thread_local Watch* current_watch = nullptr;

void poll_watch() {
  if (current_watch == nullptr) return;
  try {
    current_watch->poll();
  } catch (...) {
    current_watch->thrown = std::current_exception();
    throw;
  }
}

// Fortran passes addresses, and then the lengths of any strings. `Number` tells like helpers apart.
template <int Number, class Result, class Places>
struct PolledHelper;

template <int Number, class Result, size_t... Places>
struct PolledHelper<Number, Result, std::index_sequence<Places...>> {
  template <size_t>
  using Word = void*;
  static inline Result (*original)(Word<Places>...) = nullptr;

  static Result call(Word<Places>... arguments) {
    poll_watch();
    return original(arguments...);
  }
};

// The last merges of divide and conquer are single products, so those go by groups of columns.
template <class T>
struct PolledProduct {
  static void call(const char* form_a, const char* form_b, const Index* m, const Index* n,
                   const Index* k, const T* alpha, const T* a, const Index* lda, const T* b,
                   const Index* ldb, const T* beta, T* c, const Index* ldc) {
    if (current_watch == nullptr || *m * *k == 0)
      return original(form_a, form_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
    const auto most = static_cast<Index>(multiplied_bytes_between_polls * current_watch->threads);
    const Index width = std::max(most / (*m * *k * Index{sizeof(T)}), least_polled_columns);
    const Index step = *form_b == 'N' || *form_b == 'n' ? *ldb : 1;
    for (Index j = 0; j < *n; j += width) {
      poll_watch();
      const Index count = std::min(width, *n - j);
      original(form_a, form_b, m, &count, k, alpha, a, lda, b + (j * step), ldb, beta,
               c + (j * *ldc), ldc);
    }
  }
  static inline decltype(&call) original = nullptr;
};

// The entries of the library's jump table, by their functions' names.
std::map<std::string_view, void**> jump_table_of(void* function) {
  Dl_info info;
  link_map* library = nullptr;
  if (dladdr1(function, &info, reinterpret_cast<void**>(&library), RTLD_DL_LINKMAP) == 0) return {};
  std::map<Elf64_Sxword, Elf64_Addr> tags;
  for (const Elf64_Dyn* each = library->l_ld; each->d_tag != DT_NULL; ++each)
    tags[each->d_tag] = each->d_un.d_ptr;
  // Some loaders leave these addresses relative.
  const auto at = [&](Elf64_Addr address) {
    return static_cast<char*>(info.dli_fbase) +
           (address < library->l_addr ? address : address - library->l_addr);
  };
  if (tags[DT_PLTREL] != DT_RELA) return {};
  const auto* symbols = reinterpret_cast<const Elf64_Sym*>(at(tags[DT_SYMTAB]));
  const char* names = at(tags[DT_STRTAB]);
  const std::span jumps(reinterpret_cast<const Elf64_Rela*>(at(tags[DT_JMPREL])),
                        tags[DT_PLTRELSZ] / sizeof(Elf64_Rela));
  std::map<std::string_view, void**> table;
  for (const Elf64_Rela& jump : jumps) {
    table[names + symbols[ELF64_R_SYM(jump.r_info)].st_name] =
        reinterpret_cast<void**>(static_cast<char*>(info.dli_fbase) + jump.r_offset);
  }
  return table;
}

template <class Wrapper>
void wrap(const std::map<std::string_view, void**>& table, std::string_view routine) {
  const std::string name = concat("scipy_", routine, "_64_");
  const auto found = table.find(name);
  if (found == table.end()) return;
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  char* entry = reinterpret_cast<char*>(found->second);
  char* start = entry - (reinterpret_cast<std::uintptr_t>(entry) % page);
  if (mprotect(start, page, PROT_READ | PROT_WRITE) != 0) return;
  Wrapper::original = reinterpret_cast<decltype(Wrapper::original)>(cpu::blas_symbol(name.c_str()));
  __atomic_store_n(found->second, reinterpret_cast<void*>(&Wrapper::call), __ATOMIC_RELEASE);
}

template <int Number, class Result, size_t Count>
using Helper = PolledHelper<Number, Result, std::make_index_sequence<Count>>;

bool wrap_helpers() {
  const auto table = jump_table_of(cpu::blas_symbol("scipy_openblas_set_num_threads64_"));
  wrap<Helper<0, Index, 4>>(table, "lsame");   // blocks of reflectors, and sweeps of rotations
  wrap<Helper<0, float, 2>>(table, "slapy2");  // each reflector, and eigenvalues alone
  wrap<Helper<0, double, 2>>(table, "dlapy2");
  wrap<Helper<0, float, 3>>(table, "slapy3");
  wrap<Helper<0, double, 3>>(table, "dlapy3");
  wrap<Helper<0, void, 8>>(table, "slasd4");  // each root of a merge
  wrap<Helper<1, void, 8>>(table, "dlasd4");
  wrap<Helper<0, void, 20>>(table, "slasq3");  // singular values alone
  wrap<Helper<1, void, 20>>(table, "dlasq3");
  wrap<PolledProduct<float>>(table, "sgemm");
  wrap<PolledProduct<double>>(table, "dgemm");
  wrap<PolledProduct<std::complex<float>>>(table, "cgemm");
  wrap<PolledProduct<std::complex<double>>>(table, "zgemm");
  return true;
}

}  // namespace

void run_watched(const std::function<void()>& routine, const std::function<void()>& poll,
                 int threads) {
  [[maybe_unused]] static const bool is_wrapped = wrap_helpers();
  Watch watch{poll, threads};
  Watch* const outer = std::exchange(current_watch, &watch);
  try {
    routine();
  } catch (...) {
    // The device table has turned the poll's exception into a failure of the routine.
    if (!watch.thrown) watch.thrown = std::current_exception();
  }
  current_watch = outer;
  if (watch.thrown) std::rethrow_exception(watch.thrown);
}

}  // namespace einfold::linalg
