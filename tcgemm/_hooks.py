"""Everything that the C module calls back, none of it on the path of NumPy's or our arrays."""

from tcgemm._accelerate import accelerated_options
from tcgemm._array.device_array import DeviceArray
from tcgemm._array.labels import check_labels, check_labels_for_numpy
from tcgemm._array.libraries import current_streams, note_write, result_rules
from tcgemm._array.numpy_protocols import numpy_matmul
from tcgemm._array.operands import (
    as_operand,
    as_output,
    check_int8,
    in_numpys_type,
    matmul_loop,
)
from tcgemm._array.quantized import Quantized
from tcgemm._array.spellings import plain_device, plain_dtype, plain_scalar, plain_stream
from tcgemm._errors import BackendUnavailable, DeviceError
from tcgemm._inspect.plan import log_plan
from tcgemm._options import option_defaults
from tcgemm._progress import make_reporter
from tcgemm._tune.tuning import load_tuned

__all__ = [
    "BackendUnavailable",
    "DeviceArray",
    "DeviceError",
    "Quantized",
    "accelerated_options",
    "as_operand",
    "as_output",
    "check_int8",
    "check_labels",
    "check_labels_for_numpy",
    "current_streams",
    "in_numpys_type",
    "load_tuned",
    "log_plan",
    "make_reporter",
    "matmul_loop",
    "note_write",
    "numpy_matmul",
    "option_defaults",
    "plain_device",
    "plain_dtype",
    "plain_scalar",
    "plain_stream",
    "result_rules",
]
