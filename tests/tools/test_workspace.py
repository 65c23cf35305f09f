import os
import socket

import pytest
from langchain_core.tools import ToolException

from planloom import ConfigurationError
from planloom.tools import calculator, file_tools, python_tool, query_table, table_tool


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "work"
    for name in (".git/config", ".planloom/runs.db", ".env", "app/.env.local", "../outside.txt"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("private")
    (folder / "link.txt").symlink_to(tmp_path / "outside.txt")
    (folder / "settings.txt").symlink_to(folder / ".env")
    (folder / "up").symlink_to(tmp_path)
    return folder


def test_write_read_and_list(folder):
    read, write, list_files = file_tools(folder)
    assert write.invoke({"path": "notes/a.txt", "content": "héllo\r\n"}) == "notes/a.txt"
    assert read.invoke({"path": "notes/a.txt"}) == "héllo\r\n"
    assert list_files.invoke({}) == list_files.invoke({"path": "notes"}) == ["notes/a.txt"]
    with pytest.raises(ToolException, match=r"no file 'a\.txt'.*notes/a\.txt"):
        read.invoke({"path": "a.txt"})


@pytest.mark.parametrize(
    "path",
    [
        *("../outside.txt", "{parent}/outside.txt", "link.txt", "up/new.txt", "a\0b"),
        *(".env", ".ENV", "app/.env.local", "settings.txt", ".git/config", "app/../.planloom/runs.db"),
    ],
)
def test_paths_outside_or_private_are_refused(folder, path):
    for tool in file_tools(folder):
        with pytest.raises(ToolException, match=r"outside|private|not a valid"):
            tool.invoke({"path": path.format(parent=folder.parent), "content": "changed"})
    assert (folder / "link.txt").read_text() == (folder / ".env").read_text() == "private"


def test_sizes_are_bounded(folder):
    read, write, _ = file_tools(folder, max_bytes=4)
    (folder / "a").write_text("12345")
    with pytest.raises(ToolException, match="limit of 4"):
        read.invoke({"path": "a"})
    with pytest.raises(ToolException, match="limit of 4"):
        write.invoke({"path": "a", "content": "ééé"})


def test_other_encodings_are_named_not_guessed(folder):
    read, *_ = file_tools(folder)
    (folder / "a").write_bytes("你好".encode("gbk"))
    with pytest.raises(ToolException, match="encoding=\"gbk\" gives '你好'"):
        read.invoke({"path": "a"})
    assert read.invoke({"path": "a", "encoding": "gbk"}) == "你好"


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "a").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ToolException, match="No space left"):
        file_tools(tmp_path)[1].invoke({"path": "a", "content": "new"})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_replaced_file_keeps_its_mode(tmp_path):
    (tmp_path / "a").touch(0o700)
    file_tools(tmp_path)[1].invoke({"path": "a", "content": "new"})
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o700


def test_side_effects_are_declared(tmp_path):
    tools = [calculator, query_table, *file_tools(tmp_path), python_tool(tmp_path)]
    assert [t.name for t in tools if (t.metadata or {}).get("side_effects")] == ["write_file", "run_python"]


@pytest.mark.parametrize("make", [file_tools, python_tool, table_tool])
def test_a_missing_folder_is_refused_at_once(tmp_path, make):
    with pytest.raises(ConfigurationError, match="Create it"):
        make(tmp_path / "missing")


@pytest.mark.parametrize("value", [0, None, "1", float("nan")])
@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (file_tools, "max_bytes"),
        (python_tool, "timeout"),
        (python_tool, "max_output"),
        (table_tool, "timeout"),
        (table_tool, "max_rows"),
    ],
)
def test_a_limit_that_cannot_hold_is_refused_by_name(tmp_path, make, limit, value):
    with pytest.raises(ConfigurationError, match=f"{limit} must be"):
        make(tmp_path, **{limit: value})


def test_python_runs_in_its_folder_without_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    (tmp_path / "mine.py").write_text("word = '你好'", encoding="utf-8")
    code = "import os, mine; print(mine.word, os.listdir(), os.getenv('OPENAI_API_KEY'))"
    assert python_tool(tmp_path).invoke({"code": code}) == "你好 ['mine.py'] None\n"


def test_python_finds_its_folder_beside_the_script(tmp_path):
    (tmp_path / "in.txt").write_text("kept")
    code = (
        "from pathlib import Path\n"
        "here = Path(__file__).parent\n"
        "(here / 'out.txt').write_text((here / 'in.txt').read_text())\n"
    )
    python_tool(tmp_path).invoke({"code": code})
    with pytest.raises(ToolException, match=r"(?s)<script>.*ZeroDivisionError"):
        python_tool(tmp_path).invoke({"code": code + "1 / 0"})
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {
        "in.txt": "kept",
        "out.txt": "kept",
    }


@pytest.mark.parametrize(
    ("code", "limits", "cause"),
    [
        ("print('so far')\n1 / 0", {}, r"(?s)status 1.*1 / 0.*ZeroDivisionError.*so far"),
        ("import sys; sys.stderr.write('x' * 10**6); 1 / 0", {"max_output": 500}, "ZeroDivisionError"),
        ("input()", {}, "EOFError"),
        ("while True: print('x' * 999)", {"max_output": 500}, "more than 500 bytes"),
        ("import time; time.sleep(600)", {"timeout": 0.2}, "more than 0.2 seconds"),
    ],
)
def test_python_failures(tmp_path, code, limits, cause):
    with pytest.raises(ToolException, match=cause) as caught:
        python_tool(tmp_path, **limits).invoke({"code": code})
    assert len(str(caught.value)) < 2000


def test_python_leaves_no_child_running(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = (
            "import os, socket, time\n"
            f"line = socket.create_connection({server.getsockname()})\n"
            "if os.fork() == 0: time.sleep(120)"
        )
        python_tool(tmp_path).invoke({"code": code})
        with server.accept()[0] as line:
            line.settimeout(30)
            assert line.recv(1) == b""  # The connection closes only when the child is gone.
