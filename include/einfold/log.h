/* Where einfold's warnings and log lines go. */
#ifndef EINFOLD_LOG_H
#define EINFOLD_LOG_H

/* NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this is C. */
#include "einfold/einfold.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The variable EINFOLD_LOG names the last level to be passed on: off, warning, info or debug. The
 * default is warning. */
typedef enum einfold_log_level {
  EINFOLD_LOG_WARNING = 1, /* each is given once in a process */
  EINFOLD_LOG_INFO = 2,
  EINFOLD_LOG_DEBUG = 3
} einfold_log_level;

/* Several threads may call the handler at once. It must not call einfold. In C++ it may throw, and
 * the call that warned then fails with that exception. */
typedef void (*einfold_log_handler)(einfold_log_level level, const char* text, void* user);

/* For the whole process. Without a handler, or with NULL, nothing is shown unless EINFOLD_LOG is
 * set, and then the lines go to the standard error. */
EINFOLD_API void einfold_set_log_handler(einfold_log_handler handler, void* user);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */

#endif
