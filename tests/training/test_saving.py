import os
import stat
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import pycaffe_lite as caffe
from pycaffe_lite import system
from pycaffe_lite.files import partials, replacing
from tests.helpers import dense, inputs, net_of
from tests.systems import needs_modes
from tests.training.processes import TIMEOUT, running, wait_for

OLD = ".0123456789abcdef.partial"
WRITER = """
import pathlib, sys
from pycaffe_lite.files import replacing
with replacing("theirs") as partial:
    partial.write_text("whole")
    pathlib.Path("begun").touch()
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def settings():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def hidden():
    return sorted(path.name for path in Path().glob(".*"))


@pytest.mark.parametrize("method", ["save", "save_hdf5"])
@pytest.mark.parametrize("bits", [0o600, 0o640, 0o666, 0o444])
@needs_modes
def test_saving_over_a_file_keeps_its_mode(method, bits):
    save = getattr(net_of(inputs(x=(1, 2)) + dense("y", "x", 2)), method)
    save("weights")
    assert mode("weights") == 0o644
    os.chmod("weights", bits)
    os.symlink("weights", "link")
    save("link")
    assert (mode("weights"), os.path.islink("link"), hidden()) == (bits, True, [])


@needs_modes
def test_the_partial_file_is_private_from_the_start():
    Path("file").touch(0o640)
    with replacing("file") as partial:
        assert mode(partial) == 0o600


@pytest.mark.skipif(system.user_id() != 0, reason="only root can give a file away")
@needs_modes
def test_the_owner_is_kept_or_else_the_group_gains_nothing(monkeypatch):
    def saved():
        with replacing("file") as partial:
            partial.write_text("new")
        return os.stat("file").st_uid, os.stat("file").st_gid, mode("file")

    def refuse(*arguments):
        raise PermissionError

    Path("file").touch()
    os.chown("file", 1234, 5678)
    os.chmod("file", 0o664)
    assert saved() == (1234, 5678, 0o664)
    monkeypatch.setattr(os, "chown", refuse)
    assert saved() == (0, os.getegid(), 0o644)


def test_an_access_list_is_kept():
    entries = (0x01, 6, -1), (0x02, 4, 1234), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)
    one_reader = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries)
    Path("file").touch()
    try:
        os.setxattr("file", system.ACCESS_LIST, one_reader)
    except (OSError, AttributeError):
        pytest.skip("this file system has no access lists")
    with replacing("file") as partial:
        partial.write_text("new")
    assert os.getxattr("file", system.ACCESS_LIST) == one_reader


@pytest.mark.parametrize("is_killed", [True, False])
def test_training_clears_a_partial_file_only_once_its_writer_is_dead(solver_file, is_killed):
    with running([sys.executable, "-c", WRITER], stdin=subprocess.PIPE) as writer:
        wait_for("begun", 1, writer)
        theirs = hidden()
        if is_killed:
            writer.kill()
            writer.wait(TIMEOUT)
        caffe.get_solver(solver_file()).solve()
        assert theirs
        assert hidden() == ([] if is_killed else theirs)
        if not is_killed:
            writer.communicate(timeout=TIMEOUT)
            assert Path("theirs").read_text() == "whole"


def test_the_lock_protects_a_writer():
    with replacing("file") as partial:
        partials.clear_abandoned(Path())
        assert partial.exists()


def test_any_save_clears_abandoned_files():
    Path(OLD).write_text("half")
    Path(".fedcba9876543210.partial").mkdir()
    Path(".fedcba9876543210.partial/data.mdb").touch()
    Path(".notes.partial").touch()
    with replacing("file"):
        pass
    assert hidden() == [".notes.partial"]


def test_a_writer_whose_lock_cannot_be_seen_is_spared(monkeypatch):
    """It runs on another machine, or on a file system without locks, or has only just begun."""
    Path(f"{OLD}-lock").touch()
    partials.clear_abandoned(Path())
    assert hidden() == [f"{OLD}-lock"]
    Path(OLD).touch()
    Path(f"{OLD}-lock").write_text("another host")
    partials.clear_abandoned(Path())
    assert hidden() == [OLD, f"{OLD}-lock"]
    monkeypatch.setattr(system, "take_lock", lambda _: False)
    with replacing("file") as partial:
        partials.clear_abandoned(Path())
        assert partial.exists()
