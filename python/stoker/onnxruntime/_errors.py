"""ONNX Runtime's exception classes, and which of them each of Stoker's failures becomes."""

from .._errors import Error, ErrorCode


class Fail(Exception):
    pass


class InvalidArgument(Exception):
    pass


class NoSuchFile(Exception):
    pass


class NoModel(Exception):
    pass


class EngineError(Exception):
    pass


class RuntimeException(Exception):
    pass


class InvalidProtobuf(Exception):
    pass


class ModelLoaded(Exception):
    pass


class NotImplemented(Exception):
    pass


class InvalidGraph(Exception):
    pass


class ModelLoadCanceled(Exception):
    pass


class ModelRequiresCompilation(Exception):
    pass


class NotFound(Exception):
    pass


class EPFail(Exception):
    pass


Unsupported = NotImplemented  # for raising it, since linters take the other name for Python's constant

_CLASSES = {
    ErrorCode.INVALID_ARGUMENT: InvalidArgument,
    ErrorCode.IO_ERROR: NoSuchFile,
    ErrorCode.INVALID_MODEL: InvalidGraph,
    ErrorCode.UNSUPPORTED: Unsupported,
    ErrorCode.DEVICE_ERROR: EPFail,
    ErrorCode.OUT_OF_MEMORY: RuntimeException,
}


def translated(error: Error) -> Exception:
    return _CLASSES.get(error.code, Fail)(str(error))
