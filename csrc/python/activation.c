#include "python/activation.h"

Status parse_activation(PyObject *value, Activation *activation) {
    static const char *const NAMES[] = {
        [ACTIVATION_RELU] = "relu",           [ACTIVATION_GELU] = "gelu",
        [ACTIVATION_GELU_TANH] = "gelu_tanh", [ACTIVATION_SILU] = "silu",
        [ACTIVATION_TANH] = "tanh",           [ACTIVATION_SIGMOID] = "sigmoid",
    };
    *activation = ACTIVATION_NONE;
    if (!is_given(value)) return STATUS_OK;
    while (++*activation < sizeof NAMES / sizeof *NAMES) {
        if (is_text(value, NAMES[*activation])) return STATUS_OK;
    }
    return fail_on_value(STATUS_VALUE_ERROR, "activation", value,
                         "None, 'relu', 'gelu', 'gelu_tanh', 'silu', 'tanh' or 'sigmoid'");
}
