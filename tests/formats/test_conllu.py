import gzip
import random

import conllu
import pytest

from drnn_jax.data.parse import Parse
from drnn_jax.errors import InputError
from drnn_jax.formats.conllu import format_parse, read_parses


def rows(text):
    """CoNLL-U from rows with spaces between columns, and `~` for a space within one."""
    lines = [line.strip() for line in text.strip().split("\n")]
    return "\n".join(line if line[:1] == "#" else "\t".join(line.split()).replace("~", " ") for line in lines) + "\n\n"


SAMPLE = rows("""
    # sent_id = 1
    # text = Geh zum New York!
    1   Geh      gehen VERB  VVIMP _ 0 root  0:root        _
    1.1 geh      gehen VERB  _     _ _ _     1:conj        _
    2-3 zum      _     _     _     _ _ _     _             _
    2   zu       zu    ADP   APPR  _ 4 case  4:case        _
    3   dem      der   DET   _     _ 4 det   4:det         _
    4   New~York _     PROPN NE    _ 1 obl   1.1:obl|2:dep SpaceAfter=No
    5   !        !     PUNCT $.    _ 0 punct 0:punct       _
""")


def test_only_words_are_words(save):
    [parse] = read_parses(save(SAMPLE))
    forms, tags = ["Geh", "zu", "dem", "New York", "!"], ["VVIMP", "APPR", "DET", "NE", "$."]
    assert parse == Parse(forms, tags, ["root", "case", "det", "obl", "punct"], [-1, 3, 3, 0, -1])


@pytest.mark.parametrize(
    "text",
    [
        SAMPLE,
        SAMPLE.rstrip(),
        "\n" + SAMPLE + "\n\n",
        SAMPLE.replace("\n", " \t\r\n"),
        SAMPLE.replace("= 1\n", "= 1\n\n"),
    ],
)
def test_a_sentence_is_written_back_as_the_clean_file_has_it(save, text):
    assert [format_parse(parse) for parse in read_parses(save(text))] == [SAMPLE]


def test_a_parse_made_in_python_survives_a_file(save):
    parses = [Parse(["a", "b"], ["X", "Y"], ["dep", "root"], [1, -1]), Parse([], [], [], [])]
    assert list(read_parses(save("".join(map(format_parse, parses))))) == parses


def test_reordering_renumbers_everything(save):
    [parse] = read_parses(save(SAMPLE))
    assert format_parse(parse.reordered([1, 2, 3, 0, 4])) == rows("""
        # sent_id = 1
        # text = zum New York Geh !
        1-2 zum      _     _     _     _ _ _     _             _
        1   zu       zu    ADP   APPR  _ 3 case  3:case        _
        2   dem      der   DET   _     _ 3 det   3:det         _
        3   New~York _     PROPN NE    _ 4 obl   1:dep|4.1:obl _
        4   Geh      gehen VERB  VVIMP _ 0 root  0:root        _
        4.1 geh      gehen VERB  _     _ _ _     4:conj        _
        5   !        !     PUNCT $.    _ 0 punct 0:punct       _
    """)


def test_a_multiword_token_that_is_torn_apart_leaves_its_words(save):
    [parse] = read_parses(save(SAMPLE))
    torn = parse.reordered([0, 2, 1, 3, 4])
    assert (torn.multiwords, torn.comments[1]) == ((), "# text = Geh dem zu New York !")


def test_a_bad_parse_or_order_is_refused():
    with pytest.raises(InputError, match="1 forms but 0 tags"):
        Parse(["a"], [], ["root"], [-1])
    with pytest.raises(InputError, match="no permutation"):
        Parse(["a"], ["X"], ["root"], [-1]).reordered([1])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\t4\tcase", "\t9\tcase", ":6: the head of 'zu' is not one"),
        ("\t4\tcase", "\t_\tcase", ":6: the head of 'zu' is '_'"),
        ("\t1\tobl", "\t2\tobl", ":6: .*cycle"),
        ("\tder\t", " der ", ":7: .*has 8"),
        ("5\t!", "1\t!", ":9: .*blank line"),
        ("2-3", "2-7", ":5: the multiword token"),
        ("1.1\tgeh", "3.1\tgeh", ":4: the ID"),
        ("# sent_id = 1", "ID" + "\tCOLUMN" * 9, ":1: .*header"),
    ],
)
def test_an_error_names_its_line(save, old, new, message):
    with pytest.raises(InputError, match=message):
        list(read_parses(save(SAMPLE.replace(old, new))))


@pytest.mark.parametrize("language", ["en", "fr"])
def test_a_treebank_agrees_with_the_conllu_library(data, save, language):
    path = data / f"pud/{language}.conllu.gz"
    parses = list(read_parses(path))
    assert "".join(map(format_parse, parses)) == gzip.decompress(path.read_bytes()).decode()
    shuffle = random.Random(0).sample
    parses = [parse.reordered(shuffle(range(len(parse)), len(parse))) for parse in parses[:200]]
    text = "".join(map(format_parse, parses))
    assert list(read_parses(save(text))) == parses
    for parse, sentence in zip(parses, conllu.parse(text), strict=True):
        words = [(word["form"], word["head"] - 1) for word in sentence if isinstance(word["id"], int)]
        assert words == list(zip(parse.forms, parse.heads, strict=True))


def test_alignments_in_place_of_parses_are_named(save):
    with pytest.raises(InputError, match="name the parses first"):
        list(read_parses(save("0-0 1-2 2-1\n")))
