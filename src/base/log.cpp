#include "base/log.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>

#include "base/fork_safe_mutex.h"

namespace einfold {
namespace {

// By einfold_log_level.
constexpr std::array<std::string_view, 4> log_level_names{"off", "warning", "info", "debug"};

struct LogState {
  ForkSafeMutex mutex;
  einfold_log_handler handler = nullptr;
  void* user = nullptr;
  std::set<std::string> warned;
};

constexpr auto log_state = process_wide<LogState>;

std::string_view log_variable() {
  const char* text = std::getenv("EINFOLD_LOG");
  return text == nullptr ? "" : trim(text);
}

void warn_once(const std::string& text) {
  LogState& state = log_state();
  if (const std::scoped_lock lock(state.mutex); !state.warned.insert(text).second) return;
  try {
    write_log(EINFOLD_LOG_WARNING, text);
  } catch (...) {
    // The caller treats warnings as errors, so the next call must fail too.
    const std::scoped_lock lock(state.mutex);
    state.warned.erase(text);
    throw;
  }
}

}  // namespace

void set_log_handler(einfold_log_handler handler, void* user) {
  const std::scoped_lock lock(log_state().mutex);
  log_state().handler = handler;
  log_state().user = user;
}

bool is_logged(einfold_log_level level) {
  const std::string_view word = log_variable();
  if (word.empty()) return level == EINFOLD_LOG_WARNING;
  const auto* found = std::ranges::find(log_level_names, lowercase(word));
  if (found != log_level_names.end()) return level <= found - log_level_names.begin();
  warn_once(concat("EINFOLD_LOG is '", word, "', which is ignored. Use one of ",
                   join(log_level_names, ", "), "."));
  return level == EINFOLD_LOG_WARNING;
}

void write_log(einfold_log_level level, const std::string& text) {
  std::unique_lock lock(log_state().mutex);
  const einfold_log_handler handler = log_state().handler;
  void* user = log_state().user;
  lock.unlock();
  if (handler != nullptr) return handler(level, text.c_str(), user);
  if (log_variable().empty()) return;
  const std::string line = concat("einfold: ", log_level_names.at(level), ": ", text, "\n");
  static_cast<void>(std::fputs(line.c_str(), stderr));
}

void warn(const std::string& text) {
  if (is_logged(EINFOLD_LOG_WARNING)) warn_once(text);
}

}  // namespace einfold
