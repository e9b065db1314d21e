#pragma once

#include <cstdint>

// Division by a number known at launch, as a multiplication. Good below 2^31.
struct Divisor {
    uint32_t value, multiplier, shift;

    Divisor() = default;
    explicit Divisor(int64_t divisor)
        : value(divisor), shift(divisor == 1 ? 0 : 64 - __builtin_clzll(divisor - 1)) {
        multiplier = (((uint64_t{1} << shift) - value) << 32) / value + 1;
    }

    // Leaves the quotient in `number`, and returns the remainder.
    __device__ uint32_t take(uint32_t &number) const {
        const uint32_t whole = number;
        number = (__umulhi(whole, multiplier) + whole) >> shift;
        return whole - number * value;
    }
};
