#include "plan/algorithms/residue_basis.h"

#include <pthread.h>

__extension__ typedef __int128 Wide;

static ResidueBasis bases[TYPE_C128 - TYPE_F32 + 1];

static int64_t inverse_of(int64_t x, int64_t modulus) {
    int64_t inverse = 1;
    while (x * inverse % modulus != 1) inverse++;
    return inverse;
}

static uint32_t root_of_minus_one(uint32_t modulus) {
    uint32_t root = 1;
    while ((root * root + 1) % modulus != 0) root++;
    return root;
}

static int16_t take_limb(Wide *x) {
    const int16_t limb = (int16_t)*x;
    *x = (*x - limb) >> 16;
    return limb;
}

// The weight is 1 / divisor modulo the plane's modulus, and 0 modulo all others.
static void set_weight(ResidueBasis *basis, int part, int plane, Wide product, int64_t divisor) {
    const int64_t modulus = basis->reducers[plane].modulus;
    const Wide others = product / modulus;
    Wide weight = others * inverse_of((int64_t)(others % modulus) * divisor, modulus);
    if (weight > product / 2) weight -= product;
    for (int limb = 0; limb < MOST_LIMBS; limb++)
        basis->weights[part][limb][plane / 2] |= (uint32_t)(uint16_t)take_limb(&weight)
                                                 << plane % 2 * 16;
}

static void make_basis(ResidueBasis *basis, Type type) {
    // For rounding to integers, which lengthens a line, and for the quotient in reduce_limbs.
    const double MARGIN = 0.993;
    const bool is_complex = type_is_complex(type);
    Wide product = 1;
    for (int plane = 0; plane < RESIDUE_PLANES(type); plane += 1 + is_complex)
        product *= modulus_of(is_complex, plane);
    for (int plane = 0; plane < RESIDUE_PLANES(type); plane++) {
        const uint32_t modulus = modulus_of(is_complex, plane);
        const uint32_t least_root = is_complex ? root_of_minus_one(modulus) : 0;
        const uint32_t root = is_complex && plane % 2 ? modulus - least_root : least_root;
        basis->reducers[plane] = reducer_for(modulus, root, type_size(type_part(type)) / 4);
        set_weight(basis, 0, plane, product, 1 + is_complex);
        if (is_complex) set_weight(basis, 1, plane, product, INT64_C(2) * root);
    }
    basis->per_top_limb = (float)ldexp(1 / (double)product, 16 * (RESIDUE_LIMBS(type) - 1));
    basis->largest_square = MARGIN * (double)product / 2;
    for (int limb = 0; limb < MOST_LIMBS; limb++) basis->product[limb] = take_limb(&product);
}

static void make_bases(void) {
    for (Type type = TYPE_F32; type <= TYPE_C128; type++) make_basis(&bases[type - TYPE_F32], type);
}

const ResidueBasis *residue_basis(Type type) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_bases);
    return &bases[type - TYPE_F32];
}
