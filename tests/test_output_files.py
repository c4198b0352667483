import errno
import os
import stat

import pytest
from file_locks import lock_file
from helpers import ode

import rxdsl
from rxdsl.output_files import write_files_atomically

WRITERS = {
    "model.xml": lambda study, path: study.convert(path, force=True),
    "model.py": lambda study, path: study.compile(path),
}
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes, links and pipes")


def write_model(path, rate):
    WRITERS[path.name](ode("X = 1", "X -> 0 @ k = k", f"k = {rate}"), path)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("name", WRITERS)
def test_full_disk_keeps_the_previous_file(tmp_path, monkeypatch, name):
    def fail_sync(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_model(tmp_path / name, 1)
    expected = read_files(tmp_path)
    monkeypatch.setattr(os, "fsync", fail_sync)
    with pytest.raises(rxdsl.StudyError, match=f"{name}`: No space"):
        write_model(tmp_path / name, 2)
    assert read_files(tmp_path) == expected


@posix_only
@pytest.mark.parametrize("name", WRITERS)
def test_replacement_keeps_permissions_and_symlinks(tmp_path, name):
    target = tmp_path / "shared" / name
    write_model(target, 1)
    (tmp_path / "reference").touch()
    assert target.stat().st_mode == (tmp_path / "reference").stat().st_mode
    target.chmod(0o640)
    (tmp_path / name).symlink_to(target)
    write_model(tmp_path / name, 0.4375)
    assert (tmp_path / name).is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
    assert b"0.4375" in target.read_bytes()


def test_locked_table_rolls_back_the_other_files(tmp_path):
    write_files_atomically({tmp_path / "study.rxn": b"old", tmp_path / "data.csv": b"old"})
    contents = {tmp_path / name: b"new" for name in ("study.rxn", "added.csv", "data.csv")}
    with lock_file(tmp_path / "data.csv"), pytest.raises(rxdsl.StudyError, match=r"data\.csv"):
        write_files_atomically(contents)
    assert read_files(tmp_path) == {"study.rxn": b"old", "data.csv": b"old"}


@posix_only
def test_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_files_atomically({tmp_path / "pipe": b"text"})
        assert reader.read() == b"text"
