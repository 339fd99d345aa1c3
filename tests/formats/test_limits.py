import gzip

import pytest

from drnn_jax import InputError, read_pairs, read_parses, read_trees
from drnn_jax.formats.lines import read_lines
from drnn_jax.formats.sentences import read_sentences

ROW = "{}\ta\t_\t_\t_\t_\t{}\t_\t_\t_\n"
PARSE = ROW.format(1, 0) + "\n" + "".join(ROW.format(word + 1, word) for word in range(5))


@pytest.mark.parametrize(
    ("variable", "read", "name", "content", "place"),
    [
        ("DRNN_MAX_LINE", read_lines, "file", "\n12345", "file:2"),
        ("DRNN_MAX_UNPACKED", read_lines, "file.gz", gzip.compress(b"12345", mtime=0), "file.gz"),
        ("DRNN_MAX_NODES", read_trees, "file", "a\n(f a b c d)", "file:2"),
        ("DRNN_MAX_NODES", read_trees, "file", "a\n(f\n(a)\n(b)\n(c)\n(d))", "file:2"),
        ("DRNN_MAX_NODES", read_trees, "file.conllu", PARSE, "file.conllu:3"),
        ("DRNN_MAX_WORDS", read_pairs, "file", "a\tf\na b c d e\tf", "file:2"),
        ("DRNN_MAX_WORDS", read_sentences, "file", "a\na b c d e", "file:2"),
        ("DRNN_MAX_REORDERED", read_parses, "file", PARSE, "file:3"),
    ],
)
def test_a_limit_names_the_place_and_the_variable_that_raises_it(
    save, monkeypatch, variable, read, name, content, place
):
    path = save(content, name)
    monkeypatch.setenv(variable, "4")
    with pytest.raises(InputError, match=f"{place}: .*over 4 .*{variable}"):
        list(read(path))
    monkeypatch.setenv(variable, "5")
    assert list(read(path))


def test_a_limit_must_be_a_number(save, monkeypatch):
    monkeypatch.setenv("DRNN_MAX_NODES", "many")
    with pytest.raises(InputError, match="whole number"):
        list(read_trees(save("a")))


def test_a_file_that_unpacks_too_far_is_refused_before_its_first_line(save, monkeypatch):
    monkeypatch.setenv("DRNN_MAX_UNPACKED", "100")
    with pytest.raises(InputError, match="unpacks"):
        next(read_lines(save(gzip.compress(b"a\n" * 100), "file.gz")))
