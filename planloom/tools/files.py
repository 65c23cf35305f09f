"""Tools that read, write and list the files of one folder."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from langchain_core.tools import BaseTool, ToolException

from planloom.calls.functions import as_tool
from planloom.options import require_number
from planloom.tools.folder import existing_folder, locate, walk
from planloom.tools.text import decode

_MAX_LISTED = 2_000


def file_tools(folder: str | os.PathLike[str], *, max_bytes: int = 1_000_000) -> list[BaseTool]:
    """Make `read_file`, `write_file` and `list_files`, which cannot leave `folder`.

    `max_bytes` bounds each file read or written. A larger file is an error, and is never cut short.
    """
    root = existing_folder(folder)
    require_number("max_bytes", max_bytes, least=1)

    @as_tool
    def read_file(path: str, encoding: str | None = None) -> str:
        """Read a text file in the working folder."""
        with _explained("read", path):
            file = locate(root, path)
            if not file.is_file():
                names = ", ".join(islice(walk(root, root), 30)) or "none"
                raise ToolException(f"There is no file {path!r}. Files here include: {names}.")
            with file.open("rb") as stream:
                data = stream.read(max_bytes + 1)
        if len(data) > max_bytes:
            raise ToolException(f"{path!r} is larger than the limit of {max_bytes:,} bytes.")
        return decode(data, path, encoding)

    @as_tool
    def write_file(path: str, content: str) -> str:
        """Create or replace a text file in the working folder. Returns its path."""
        with _explained("write", path):
            file = locate(root, path)
            data = content.encode()
            if len(data) > max_bytes:
                raise ToolException(f"The content is larger than the limit of {max_bytes:,} bytes.")
            if path.endswith("/") or (file.exists() and not file.is_file()):
                raise ToolException(f"{path!r} is not a file. Give a file's name.")
            _replace(file, data)
        return file.relative_to(root).as_posix()

    @as_tool
    def list_files(path: str = ".") -> list[str]:
        """List the paths of the files in the working folder, or in one of its subfolders, at any depth."""
        with _explained("list", path):
            start = locate(root, path)
            if not start.is_dir():
                raise ToolException(f"There is no folder {path!r}. List '.' to see what there is.")
            names = list(islice(walk(root, start), _MAX_LISTED + 1))
        if len(names) > _MAX_LISTED:
            raise ToolException(f"{path!r} holds more than {_MAX_LISTED:,} files. List a subfolder.")
        return sorted(names)

    read_file.metadata = {"side_effects": False}
    list_files.metadata = {"side_effects": False}
    write_file.metadata = {"side_effects": True}
    return [read_file, write_file, list_files]


def _replace(file: Path, data: bytes) -> None:
    """Write beside the file and rename, so that a reader or a crash never meets half of it."""
    if file.exists() and not os.access(file, os.W_OK):
        raise PermissionError("it is read-only")
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as stream:
            if file.exists():
                shutil.copymode(file, draft)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        raise ToolException(f"Cannot {verb} {path!r}: {getattr(error, 'strerror', None) or error}.") from None
