"""Files, sizes and names as people write them."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acollpy.base.text import format_size, nearest, parse_size, read_text, write_atomically


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_every_way_of_saving_gives_the_same_text(tmp_path, encoding, mark, newline):
    (tmp_path / "f").write_bytes(f"{mark}# 3 µs{newline}x{newline}".encode(encoding))
    assert read_text(tmp_path / "f", 100) == "# 3 µs\nx\n"


def test_a_comment_in_another_encoding_spoils_only_its_own_letters(tmp_path):
    (tmp_path / "f").write_bytes("# Zürich\n1".encode("cp1252"))
    assert read_text(tmp_path / "f", 100) == "# Z\ufffdrich\n1"


@pytest.mark.parametrize("length", [1, 2, 3, 4, 4096])
def test_a_log_may_start_with_a_hole(tmp_path, length):
    (tmp_path / "f").write_bytes(bytes(length) + b"\n# OSU")
    assert read_text(tmp_path / "f", 5000, holes=True) == "\n# OSU"


def test_a_file_that_is_too_large_is_named(tmp_path):
    (tmp_path / "input").write_bytes(b"x" * 1025)
    with pytest.raises(ValueError, match=r"input: .*larger than 1 KiB"):
        read_text(tmp_path / "input", 1024)


def test_a_file_may_be_empty_or_as_large_as_the_limit(tmp_path):
    for text in ("", "x" * 8):
        (tmp_path / "f").write_text(text)
        assert read_text(tmp_path / "f", 8) == text


@pytest.mark.parametrize(
    ("text", "size"),
    [("0", 0), ("12 B", 12), ("3 bytes", 3), ("4K", 4096), (" 4 kb ", 4096), ("1 MiB", 2**20), ("1.5G", 3 * 2**29)],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "K", "-1", "4X", "1,024", "1.000", "0.3K", "1e3", "4 K K", "9" * 5000])
def test_what_is_no_size_or_is_ambiguous_is_refused(text):
    with pytest.raises(ValueError, match="is not a"):
        parse_size(text)


def test_sizes_print_in_the_largest_exact_unit():
    assert [format_size(n) for n in (0, 1000, 4096, 4097, 3 << 20)] == ["0 B", "1000 B", "4 KiB", "4097 B", "3 MiB"]


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(0, 5000), st.integers(0, 50))
def test_a_printed_size_reads_back(number, shift):
    assert parse_size(format_size(number << shift)) == number << shift


def test_nearest_ignores_case():
    assert nearest("MAX-BYTE", ["min_bytes", "max_bytes", "max_ranks"]) == "max_bytes"


def test_writing_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to(real)
    write_atomically(link, "new")
    assert (real.read_text(), real.stat().st_mode & 0o777, link.is_symlink()) == ("new", 0o640, True)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "f").write_text("old")
    with pytest.raises(UnicodeEncodeError):
        write_atomically(tmp_path / "f", "\ud800")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"f": "old"}


def test_a_failed_write_names_the_file_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent/table"):
        write_atomically(tmp_path / "absent" / "table", "")


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_atomically(tmp_path / "pipe", "through")
        assert reader.read() == "through"
