// The activations' derivatives, in float32. The including file first includes activation.h.
#pragma once

// The sigmoid's own, with no cancellation on either side.
FORMULA float sigmoid_slope(float x) { return sigmoid(x) * sigmoid(-x); }

FORMULA float slope(Activation activation, float x) {
    const float ONE_OVER_ROOT_TWO_PI = 0.398942280F;
    const float linear = (float)GELU_TANH_LINEAR, cubic = (float)GELU_TANH_CUBIC * x * x;
    switch (activation) {
    case ACTIVATION_RELU: return x <= 0 ? 0 : 1;
    case ACTIVATION_GELU:
        return erfcf(x * -(float)M_SQRT1_2) / 2 +
               x * ONE_OVER_ROOT_TWO_PI * power_of_two(x * x * (-LOG2_E / 2));
    case ACTIVATION_GELU_TANH:
        return sigmoid(x * (linear + cubic)) +
               x * sigmoid_slope(x * (linear + cubic)) * (linear + 3 * cubic);
    case ACTIVATION_SILU: return sigmoid(x) * (1 + x * (1 - sigmoid(x)));
    case ACTIVATION_TANH: return 4 * sigmoid_slope(2 * x);
    case ACTIVATION_SIGMOID: return sigmoid_slope(x);
    default: return 1;
    }
}
