"""Makes a package of Stoker's answer to another project's name, here and in the Python programs that this one starts.

A child knows only its environment, so each name has a folder in _stand_ins, which goes on $PYTHONPATH. It holds a
module of that name, which calls `install`, and the metadata from which libraries read the version.
"""

import importlib
import importlib.util
import os
import runpy
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType


class _Aliases:
    """Imports NAME.x as stoker.NAME.x, so that no module, and no class in it, exists twice."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in self.names or not importlib.util.find_spec(f"stoker.{name}"):
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(f"stoker.{module.__name__}")


_aliases = _Aliases()


def install(name: str) -> None:
    """Makes `import NAME` give stoker.NAME from now on. Whatever has already imported the original keeps it."""
    package = importlib.import_module(f"stoker.{name}")
    if sys.modules.get(name) is not package:
        for loaded in [each for each in sys.modules if each.startswith(f"{name}.")]:
            del sys.modules[loaded]
        sys.modules[name] = package
    _aliases.names.add(name)
    if _aliases not in sys.meta_path:
        sys.meta_path.insert(0, _aliases)

    folder = str(Path(__file__).with_name("_stand_ins") / name)
    if folder not in sys.path:  # which multiprocessing hands to its children, in place of the variable
        sys.path.insert(min(1, len(sys.path)), folder)
    inherited = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry and entry != folder]
    os.environ["PYTHONPATH"] = os.pathsep.join([folder, *inherited])


def run_program(name: str, arguments: list[str], usage: str) -> int:
    """The command `python -m stoker.NAME`: runs a script, or with -m a module, after `install`."""
    is_module = arguments[:1] == ["-m"]
    sys.argv = arguments[is_module:]
    if arguments[:1] in (["-h"], ["--help"]):
        print(usage, end="")
        return 0
    if not sys.argv or not (is_module or os.path.exists(sys.argv[0])):
        print(f"there is no script {sys.argv[0]!r}" if sys.argv else usage.rstrip(), file=sys.stderr)
        return 2
    if not is_module and not sys.flags.safe_path:  # as under `python SCRIPT`, its folder replaces the working folder
        sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    install(name)
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")
    return 0
