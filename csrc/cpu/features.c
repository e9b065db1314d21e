// Which instruction sets this CPU has, and the kernels for each.
#include <stdio.h>

#include "cpu/cpu.h"
#include "cpu/kernels/kernels.h"

#ifdef __x86_64__
#include <cpuid.h>

static bool has_avx_vnni;

bool cpu_has_avx2(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
bool cpu_has_avx_vnni(void) { return cpu_has_avx2() && has_avx_vnni; }
bool cpu_has_avx512(void) {
    return cpu_has_avx2() && __builtin_cpu_supports("avx512f") &&
           __builtin_cpu_supports("avx512bw");
}
bool cpu_has_avx512_vnni(void) { return cpu_has_avx512() && __builtin_cpu_supports("avx512vnni"); }
bool cpu_has_avx512_bf16(void) { return cpu_has_avx512() && __builtin_cpu_supports("avx512bf16"); }

void cpu_register_kernels(void) {
    // Not every compiler can ask about this one.
    enum { AVX_VNNI_BIT = 1 << 4 };
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    has_avx_vnni = __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & AVX_VNNI_BIT);

    kernels_register(PORTABLE_KERNELS);
    kernels_register(AVX2_KERNELS);
    kernels_register(AVX_VNNI_KERNELS);
    kernels_register(AVX512_KERNELS);
}

CpuFeatures cpu_features(void) {
    CpuFeatures found;
    snprintf(found.names, sizeof found.names, "sse2 %s%s%s%s%s", cpu_has_avx2() ? "avx2 fma " : "",
             cpu_has_avx_vnni() ? "avxvnni " : "", cpu_has_avx512() ? "avx512f " : "",
             cpu_has_avx512_vnni() ? "avx512vnni " : "", cpu_has_avx512_bf16() ? "avx512bf16" : "");
    return found;
}

#else

void cpu_register_kernels(void) { kernels_register(PORTABLE_KERNELS); }

CpuFeatures cpu_features(void) {
#ifdef __ARM_NEON
    return (CpuFeatures){"neon"};
#else
    return (CpuFeatures){""};
#endif
}

#endif
