"""One exception for each of the library's error codes."""


class Error(Exception):
    """What Treadle raises. A call that is refused has written nothing."""


class InvalidArgument(Error, ValueError):
    """The request breaks a rule."""


class LimitExceeded(Error, ValueError):
    """The request is past one of Treadle's limits."""


class Unsupported(Error, NotImplementedError):
    """No implementation accepts the request."""


class Unavailable(Error, RuntimeError):
    """The engine or the device is not there."""


class OutOfMemory(Error, MemoryError):
    """The host's or the device's memory is exhausted."""


class DeviceError(Error, RuntimeError):
    """The device or its runtime reported a failure."""
