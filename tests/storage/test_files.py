import pytest
from etils import epath

from hindsight_jax.storage import files


def test_a_passing_fault_of_the_object_store_loses_no_log(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "is_remote", lambda _: True)
    monkeypatch.setattr(files, "_REMOTE_SECONDS", -1)
    folder = tmp_path / "bucket"
    folder.mkdir()
    log = files.GrowingFile(epath.Path(folder / "log"), b"a")
    folder.rename(tmp_path / "away")
    log.add(b"b")
    (tmp_path / "away").rename(folder)
    log.add(b"c")
    assert (folder / "log").read_bytes() == b"abc"


def test_no_file_is_replaced_until_all_are_written(tmp_path):
    (old := epath.Path(tmp_path / "old")).write_bytes(b"old")
    with pytest.raises(FileNotFoundError):
        files.replace_together({old: b"new", old.parent / "nowhere" / "other": b""})
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("old", b"old")]
