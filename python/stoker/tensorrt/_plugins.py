"""Stoker's stock plugin operators are built in and need no registration, so the registry stays empty."""

from .._errors import Error, ErrorCode
from ._logger import ILogger, Reporter, on_error


class IPluginRegistry(Reporter):
    plugin_creator_list = all_creators = ()

    @on_error(None)
    def get_plugin_creator(self, type: str, version: str = "1", plugin_namespace: str = "") -> None:
        raise Error(
            f"get_plugin_creator({type!r}) is not supported: Stoker does not build networks layer by layer",
            f"Put a {type} node into the ONNX model and parse that.",
            ErrorCode.UNSUPPORTED,
        )

    get_creator = get_plugin_creator


def get_plugin_registry() -> IPluginRegistry:
    return IPluginRegistry(None)


def init_libnvinfer_plugins(logger: ILogger | None, namespace: str = "") -> bool:
    return True
