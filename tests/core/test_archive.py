import sys

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file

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


def test_safetensors_itself_reads_every_type(path):
    arrays = {kind: np.arange(3).astype(kind) for kind in ("?", "u1", "i2", "f2", "f4", "u4", "i8")}
    write_archive(path, Archive("model", 1, {}, arrays | {"none": np.empty((0, 2))}))
    for name, array in (arrays | {"none": np.empty((0, 2))}).items():
        np.testing.assert_array_equal(load_file(path)[name], array, strict=True)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems may keep the pages")
def test_a_mapped_array_takes_no_memory_and_outlives_its_file(path):
    def resident():
        return psutil.Process().memory_info().rss

    count = 2**24
    write_archive(path, Archive("model", 1, {}, {"events": np.arange(count)}))
    before = resident()
    opened = read_archive(path, "model", 1, mapped=("events",))
    write_archive(copy := path.with_name("copy"), opened)
    assert resident() - before < opened.arrays["events"].nbytes / 4
    assert copy.read_bytes() == path.read_bytes()
    write_archive(path, SAVED)
    assert opened.arrays["events"].sum() == count * (count - 1) // 2


@pytest.mark.parametrize("mapped", [(), ("a", "b")])
def test_any_changed_byte_or_cut_is_noticed(path, mapped, monkeypatch):
    monkeypatch.setattr("longgame.core.mapped.SMALLEST_MAPPED", 0)
    whole = path.read_bytes()
    for place in range(len(whole)):
        for damaged in (
            whole[:place],
            whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :],
        ):
            path.write_bytes(damaged)
            with pytest.raises(StorageError, match="damaged"):
                read_archive(path, "model", 1, mapped=mapped)


def test_a_newer_version_and_another_kind_are_named(path):
    with pytest.raises(StorageError, match="newer Longgame"):
        read_archive(path, "model", 0)
    with pytest.raises(StorageError, match="holds a model, not a learner"):
        read_archive(path, "learner", 1)


def test_a_failed_write_leaves_the_old_file_and_no_litter(path, monkeypatch):
    def fill_the_disk(file, arrays, metadata):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(archive, "_write", fill_the_disk)
    with pytest.raises(StorageError, match="No space"):
        write_archive(path, Archive("model", 1, {}, {}))
    assert read_archive(path, "model", 1).meta == SAVED.meta
    assert list(path.parent.iterdir()) == [path]
