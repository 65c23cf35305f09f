"""The rule for which paths a tool may touch, in one place."""

import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from langchain_core.tools import ToolException

from planloom.errors import ConfigurationError

_PRIVATE = {".planloom", ".git", ".env", ".envrc"}
_NOT_WALKED = {"node_modules", "__pycache__"}


def existing_folder(folder: str | os.PathLike[str]) -> Path:
    """Fix a tool's folder when the tool is made, so that a mistake shows at once."""
    root = Path(folder).expanduser().resolve()
    if not root.is_dir():
        raise ConfigurationError(f"'{folder}' is not a folder. Create it first.")
    return root


def locate(root: Path, name: str) -> Path:
    """Return the real path of `name`, which need not exist, or refuse it. `root` is already resolved."""
    if "://" in name:
        raise ToolException(f"{name!r} is a URL. Only files in the working folder can be used.")
    try:
        path = Path(os.path.realpath(root / name))
    except (OSError, ValueError):
        raise ToolException(f"{name!r} is not a valid file name.") from None
    if not path.is_relative_to(root):
        raise ToolException(f"{name!r} is outside the working folder. Use a path inside it.")
    # Both spellings count: a link can give a private file a plain name, or a plain file a private one.
    written = () if Path(name).is_absolute() else PureWindowsPath(name).parts
    if any(_is_private(part) for part in (*written, *path.relative_to(root).parts)):
        raise ToolException(f"{name!r} is private: tools never touch .planloom, .git or .env files.")
    return path


def walk(root: Path, start: Path) -> Iterator[str]:
    """Yield the usable files under `start` in a fixed order, leaving out hidden and generated folders."""
    for parent, folders, files in os.walk(start):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _NOT_WALKED)
        for file in sorted(files):
            name = Path(parent, file).relative_to(root).as_posix()
            try:
                if locate(root, name).is_file():
                    yield name
            except (ToolException, OSError):
                continue


def _is_private(part: str) -> bool:
    # Windows and macOS ignore case, and Windows also trailing dots, spaces and `:stream`.
    name = part.casefold().partition(":")[0].rstrip(". ")
    return name in _PRIVATE or name.startswith(".env.") or name.endswith(".env")
