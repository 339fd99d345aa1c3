import gzip
import io
import sys

import pytest

from drnn_jax.errors import InputError
from drnn_jax.formats.lines import read_lines, zip_records
from drnn_jax.formats.sentences import read_sentences
from drnn_jax.formats.vectors import read_vectors


@pytest.mark.parametrize("text", ["a\n\né\n", "\ufeffa\r\n\r\né\r\n", "a\r\ré"])
def test_line_endings_a_byte_order_mark_and_gzip_change_nothing(save, text):
    for path in (save(text), save(gzip.compress(text.encode()), "file.gz")):
        assert list(read_lines(path)) == [(1, "a"), (2, ""), (3, "é")]


def test_unicode_separators_do_not_end_a_line(save):
    assert len(list(read_lines(save("a\u2028b\x0cc\x85d\n")))) == 1


def test_standard_input_is_utf8_and_stays_open(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("語 b\tignored\n\n".encode()), encoding="ascii"))
    assert list(read_sentences("-")) == ["語 b", ""]
    assert not sys.stdin.closed


@pytest.mark.parametrize(("encoding", "line"), [("latin-1", 3), ("utf-16", 1), ("utf-16-le", 1), ("utf-32", 1)])
def test_another_encoding_is_refused_at_its_line(save, encoding, line):
    with pytest.raises(InputError, match=rf"file\.txt:{line}: .*UTF-8"):
        list(read_lines(save("a\nb\né\n".encode(encoding))))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("read", [read_lines, lambda path: read_vectors(path, {"語"})], ids=["lines", "vectors"])
def test_a_file_that_is_marked_as_utf16_is_called_that(save, read, encoding):
    with pytest.raises(InputError, match=r"file\.txt:1: .*as UTF-8") as raised:
        list(read(save("\ufeff語\t1\r\n".encode(encoding))))
    assert ("this is UTF-16" in str(raised.value)) == encoding.startswith("utf-16")


@pytest.mark.parametrize(
    "content", [b"plain", gzip.compress(b"a\n" * 99, mtime=0)[:-12], gzip.compress(b"a", mtime=0)[:10] + b"\xff" * 20]
)
def test_damaged_gzip_is_named(save, content):
    with pytest.raises(InputError, match=r"file\.gz.*gzip data is damaged"):
        list(read_lines(save(content, "file.gz")))


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    for path in (tmp_path / "missing", tmp_path):
        with pytest.raises(InputError, match=f"{path.name}: cannot read"):
            list(read_lines(path))


def test_pairing_forgives_only_blank_records_at_the_end():
    assert list(zip_records([["a"], []], [(1, "x"), (2, ""), (3, " ")], "one", "two")) == [
        (["a"], (1, "x")),
        ([], (2, "")),
    ]
    with pytest.raises(InputError, match="two: the file ends after 1 record, but one has 3"):
        list(zip_records([["a"], [], ["b"], []], [["x"]], "one", "two"))
    with pytest.raises(InputError, match="standard input: the file ends after 0 records, but two has 1"):
        list(zip_records([], [["x"]], "-", "two"))
