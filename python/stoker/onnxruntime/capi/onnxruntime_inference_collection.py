"""Where ONNX Runtime defines the classes that it writes in Python."""

from .._binding import IOBinding as IOBinding
from .._session import InferenceSession as InferenceSession
from .._value import OrtDevice as OrtDevice
from .._value import OrtValue as OrtValue

Session = InferenceSession
