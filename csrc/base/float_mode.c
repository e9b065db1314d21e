#include "base/float_mode.h"

#include <string.h>

// Setting the mode stalls the processor, which shows in a tiny product's time. A mode is opaque,
// and may have the exception flags in it, so the default is known by how it last read.
void float_mode_enter(FloatMode *callers) {
    static _Thread_local femode_t default_mode;
    static _Thread_local bool is_known;
    *callers = (FloatMode){0};
    fegetmode(&callers->mode);
    callers->was_left =
        !is_known || memcmp(&callers->mode, &default_mode, sizeof default_mode) != 0;
    if (!callers->was_left) return;
    fesetmode(FE_DFL_MODE);
    fegetmode(&default_mode);
    is_known = true;
}
