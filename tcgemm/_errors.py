class BackendUnavailable(RuntimeError):
    """The back end or device that was asked for cannot be used here."""


class DeviceError(RuntimeError):
    """CUDA reported a failure."""
