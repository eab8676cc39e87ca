/* The C ABI for `einfold doctor`. */
#ifndef EINFOLD_DOCTOR_H
#define EINFOLD_DOCTOR_H

#include "einfold/einfold.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Examines this machine and runs small jobs on its devices, with the context's options. It returns
 * EINFOLD_OK whatever it finds: read "healthy" and "findings" in the JSON. `text` is the same for
 * people. Either may be NULL, and both last until the calling thread's next call of this function.
 * With several ranks, all must call it. */
EINFOLD_API einfold_status einfold_doctor(const einfold_context* context, const char** json,
                                          const char** text);

#ifdef __cplusplus
}
#endif

#endif
