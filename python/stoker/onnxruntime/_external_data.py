"""Opens a model whose external weights the program places or supplies through its SessionOptions."""

import shutil
import tempfile
from pathlib import Path

from .._errors import Error, ErrorCode
from .._model import Model
from ._errors import InvalidProtobuf, translated
from ._model_file import ExternalTensor, external_tensors
from ._options import SessionOptions

_FOLDER = "session.model_external_initializers_file_folder_path"


def _write_data_file(path: Path, original: Path, tensors: list[ExternalTensor], options: SessionOptions) -> None:
    location = tensors[0].location
    path.parent.mkdir(parents=True, exist_ok=True)
    if location in options._data_files:
        path.write_bytes(options._data_files[location])
    elif all(tensor.name in options._initializers for tensor in tensors):
        with open(path, "wb") as data:
            for tensor in tensors:
                data.seek(tensor.offset)
                data.write(options._initializers[tensor.name].numpy().tobytes())
    elif original.is_file():
        shutil.copyfile(original, path)


def _open(source: str | bytes, options: SessionOptions) -> Model:
    folder = Path(source).parent if isinstance(source, str) else options._entries.get(_FOLDER)
    tensors = external_tensors(source) if options._initializers or options._data_files else []
    locations = {tensor.location for tensor in tensors}
    if not any(name in options._data_files or folder is None or not Path(folder, name).exists() for name in locations):
        return Model._beside(source, folder) if isinstance(source, bytes) and folder else Model(source)
    with tempfile.TemporaryDirectory() as staging:
        for location in locations:
            path = Path(staging, location)
            if path.resolve().is_relative_to(Path(staging).resolve()):  # the library refuses any other
                held = [tensor for tensor in tensors if tensor.location == location]
                _write_data_file(path, Path(folder or staging, location), held, options)
        return Model._beside(source if isinstance(source, bytes) else Path(source).read_bytes(), staging)


def open_model(source: str | bytes, options: SessionOptions) -> Model:
    try:
        return _open(source, options)
    except Error as error:
        raise InvalidProtobuf(str(error)) if error.code == ErrorCode.INVALID_MODEL else translated(error) from None
