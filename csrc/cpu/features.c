// Which instruction sets this CPU has, and the kernels for each.
#include <stdio.h>

#include "cpu/cpu.h"
#include "cpu/kernels/kernels.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool has_avx_vnni, has_amx;

bool cpu_has_avx2(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
bool cpu_has_avx_vnni(void) { return cpu_has_avx2() && has_avx_vnni; }
bool cpu_has_avx512(void) {
    return cpu_has_avx2() && __builtin_cpu_supports("avx512f") &&
           __builtin_cpu_supports("avx512bw");
}
bool cpu_has_avx512_vnni(void) { return cpu_has_avx512() && __builtin_cpu_supports("avx512vnni"); }
bool cpu_has_avx512_bf16(void) { return cpu_has_avx512() && __builtin_cpu_supports("avx512bf16"); }
bool cpu_has_amx(void) { return cpu_has_avx512_vnni() && has_amx; }

// Linux saves AMX's registers only for a process that has asked it to.
static bool is_granted_amx(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}

void cpu_register_kernels(void) {
    // Not every compiler can ask about these.
    enum { AVX_VNNI_BIT = 1 << 4, AMX_INT8_BIT = 1 << 25 };
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    has_avx_vnni = __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & AVX_VNNI_BIT);
    has_amx =
        __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (edx & AMX_INT8_BIT) && is_granted_amx();

    kernels_register(PORTABLE_KERNELS);
    kernels_register(AVX2_KERNELS);
    kernels_register(AVX_VNNI_KERNELS);
    kernels_register(AVX512_KERNELS);
    kernels_register(RANGED_KERNELS);
    kernels_register(EMULATED_KERNELS);
}

CpuFeatures cpu_features(void) {
    CpuFeatures found;
    snprintf(found.names, sizeof found.names, "sse2 %s%s%s%s%s%s",
             cpu_has_avx2() ? "avx2 fma " : "", cpu_has_avx_vnni() ? "avxvnni " : "",
             cpu_has_avx512() ? "avx512f " : "", cpu_has_avx512_vnni() ? "avx512vnni " : "",
             cpu_has_avx512_bf16() ? "avx512bf16 " : "", cpu_has_amx() ? "amx" : "");
    return found;
}

#else

void cpu_register_kernels(void) {
    kernels_register(PORTABLE_KERNELS);
    kernels_register(RANGED_KERNELS);
    kernels_register(EMULATED_KERNELS);
}

CpuFeatures cpu_features(void) {
#ifdef __ARM_NEON
    return (CpuFeatures){"neon"};
#else
    return (CpuFeatures){""};
#endif
}

#endif
