// The cost model's constants, in cycles and bytes. benchmarks/fit.py sets them to other values
// while it searches, and writes the best into the source.
#pragma once

typedef struct Fitted {
    const char *file, *name;
    double *value;
    struct Fitted *next;
} Fitted;

extern Fitted *fitted_constants;

#define FITTED(NAME, first_value)                                                                  \
    static double NAME = first_value;                                                              \
    __attribute__((constructor)) static void list_##NAME(void) {                                   \
        static Fitted entry = {__FILE__, #NAME, .value = &(NAME)};                                 \
        entry.next = fitted_constants;                                                             \
        fitted_constants = &entry;                                                                 \
    }
