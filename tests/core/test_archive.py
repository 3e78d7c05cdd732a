import numpy as np
import pytest

from longgame import StorageError
from longgame.core import archive
from longgame.core.archive import Archive, read_archive, write_archive

SAVED = Archive("model", 1, {"name": "é"}, {"a": np.arange(6.0).reshape(2, 3).T, "b": np.int32(4)})


@pytest.fixture
def path(tmp_path):
    write_archive(tmp_path / "file", SAVED)
    return tmp_path / "file"


def test_it_comes_back_the_same(path):
    opened = read_archive(path, "model", 1)
    assert opened.meta == SAVED.meta
    for name, array in SAVED.arrays.items():
        np.testing.assert_array_equal(opened.arrays[name], array, strict=True)


def test_any_changed_byte_or_cut_is_noticed(path):
    whole = path.read_bytes()
    for place in range(len(whole)):
        for damaged in (
            whole[:place],
            whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :],
        ):
            path.write_bytes(damaged)
            with pytest.raises(StorageError, match="damaged"):
                read_archive(path, "model", 1)


def test_a_newer_version_and_another_kind_are_named(path):
    with pytest.raises(StorageError, match="newer Longgame"):
        read_archive(path, "model", 0)
    with pytest.raises(StorageError, match="holds a model, not a learner"):
        read_archive(path, "learner", 1)


def test_a_failed_write_leaves_the_old_file_and_no_litter(path, monkeypatch):
    def fill_the_disk(arrays, scratch, metadata):
        scratch.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(archive, "save_file", fill_the_disk)
    with pytest.raises(StorageError, match="No space"):
        write_archive(path, Archive("model", 1, {}, {}))
    assert read_archive(path, "model", 1).meta == SAVED.meta
    assert list(path.parent.iterdir()) == [path]
