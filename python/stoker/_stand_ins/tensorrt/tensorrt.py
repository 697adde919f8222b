"""What a child process finds for `import tensorrt`. It replaces itself with stoker.tensorrt."""

from stoker._stand_in import install

install(__name__)
