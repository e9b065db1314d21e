#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local char message[768];

void status_set_message(const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
}

const char *status_message(void) { return message; }
