"""What a child process finds for `import onnxruntime`. It replaces itself with stoker.onnxruntime."""

from stoker._stand_in import install

install(__name__)
