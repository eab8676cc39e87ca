// Warnings and log lines. They go to the front end's handler, which may throw, and may take
// Python's lock: hold no lock that is shared between calls. A plug-in has no handler.
#pragma once

#include <string>

#include "base/text.h"
#include "einfold/log.h"

namespace einfold {

void set_log_handler(einfold_log_handler handler, void* user);

// Whether EINFOLD_LOG asks for this level.
bool is_logged(einfold_log_level level);
void write_log(einfold_log_level level, const std::string& text);

// Each text is given once in a process. Like an error, it says what is wrong and what to do.
void warn(const std::string& text);

// Logs a decision of a call, such as its devices or its method.
template <class... Parts>
void log_info(const Parts&... parts) {
  if (is_logged(EINFOLD_LOG_INFO)) write_log(EINFOLD_LOG_INFO, concat(parts...));
}

// Logs a step within a call.
template <class... Parts>
void log_debug(const Parts&... parts) {
  if (is_logged(EINFOLD_LOG_DEBUG)) write_log(EINFOLD_LOG_DEBUG, concat(parts...));
}

}  // namespace einfold
