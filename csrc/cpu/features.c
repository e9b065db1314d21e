#include <stdio.h>

#include "cpu/cpu.h"

CpuFeatures cpu_features(void) {
    CpuFeatures found = {""};
#ifdef __x86_64__
#define NAME_IF_PRESENT(feature) (__builtin_cpu_supports(feature) ? feature " " : "")
    snprintf(found.names, sizeof found.names, "sse2 %s%s%s%s%s", NAME_IF_PRESENT("avx2"),
             NAME_IF_PRESENT("fma"), NAME_IF_PRESENT("avx512f"), NAME_IF_PRESENT("avx512vnni"),
             NAME_IF_PRESENT("avx512bf16"));
#undef NAME_IF_PRESENT
#elif defined(__ARM_NEON)
    found = (CpuFeatures){"neon"};
#endif
    return found;
}
