"""Files are replaced whole or not at all."""

from pathlib import Path

import pytest

from gfxforge.toolchain.storage import cache_dir, data_dir, replacing, write_atomically, write_together
from tests.toolchain.full_disk import FULL, disk_full_after


@pytest.fixture
def file(tmp_path):
    path = tmp_path / ("long name " * 25)
    path.write_bytes(b"old")
    yield path
    assert [each for each in tmp_path.iterdir() if not each.is_symlink()] == [path]


def test_a_reader_sees_the_old_contents_until_the_new_are_whole(file):
    with replacing(file) as new:
        new.write(b"new")
        new.flush()
        assert file.read_bytes() == b"old"
    assert file.read_bytes() == b"new"


@pytest.mark.parametrize("size", [200, 1 << 20], ids=["on closing", "on writing"])
def test_a_full_disk_names_the_file_and_keeps_the_old_one(file, size):
    with pytest.raises(OSError, match=FULL) as caught, disk_full_after(100):
        write_atomically(file, bytes(size))
    assert caught.value.filename == str(file)
    assert file.read_bytes() == b"old"


@pytest.mark.parametrize("large", range(3))
def test_files_that_are_written_together_all_stay_if_one_does_not_fit(tmp_path, large):
    paths = [tmp_path / name for name in "abc"]
    write_together(dict.fromkeys(paths, b"old"))
    with pytest.raises(OSError, match=FULL) as caught, disk_full_after(100):
        write_together(dict.fromkeys(paths, b"new") | {paths[large]: bytes(200)})
    assert caught.value.filename == str(paths[large])
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == dict.fromkeys(paths, b"old")


def test_an_interrupt_keeps_the_old_one(file):
    with pytest.raises(KeyboardInterrupt), replacing(file) as new:
        new.write(b"new")
        raise KeyboardInterrupt
    assert file.read_bytes() == b"old"


def test_a_link_is_followed(file):
    link = file.with_name("link")
    link.symlink_to(file)
    write_atomically(link, b"new")
    assert (link.is_symlink(), file.read_bytes()) == (True, b"new")


def test_a_device_is_written_to_and_named_when_it_is_full():
    with pytest.raises(OSError, match="No space left on device: '/dev/full'"):
        write_atomically(Path("/dev/full"), b"new")


def test_the_folders_follow_our_variables_and_then_the_desktops(monkeypatch):
    for name, value in {"HOME": "/me", "XDG_CACHE_HOME": "/c", "XDG_DATA_HOME": "/d"}.items():
        monkeypatch.setenv(name, value)
    for cache, home, want in (("", "", ("/c/gfxforge", "/d/gfxforge")), ("~/x", "/y", ("/me/x", "/y"))):
        monkeypatch.setenv("GFXFORGE_CACHE", cache)
        monkeypatch.setenv("GFXFORGE_HOME", home)
        assert (str(cache_dir()), str(data_dir())) == want
