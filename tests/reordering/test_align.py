import random
import sys

import pytest

from drnn_jax import Aligner, InputError

WORDS = ["|||", "<unk>", "NULL", "<s>", "Zoë", *"abcdefghijk"]


def corpus(count, seed):
    """Sentences whose translation writes each word twice over, and swaps the last two words."""
    rng = random.Random(seed)
    sources = [rng.sample(WORDS, rng.randint(2, 5)) for _ in range(count)]
    return [(words, [2 * word for word in (*words[:-2], words[-1], words[-2])]) for words in sources]


def true_links(source, target):
    return " ".join(f"{place}-{target.index(2 * word)}" for place, word in enumerate(source))


def write(folder, name, pairs):
    paths = folder / f"{name}.source", folder / f"{name}.target"
    for path, sentences in zip(paths, zip(*pairs, strict=True), strict=True):
        path.write_text("".join(" ".join(words) + "\n" for words in sentences), "utf-8")
    return paths


def test_every_pair_gets_its_line_of_links_and_so_does_another_corpus(drnn, tmp_path):
    good, held_out = corpus(300, seed=0), corpus(20, seed=1)
    odd = [([], ["aa"]), (["a"], [])]
    train, dev = write(tmp_path, "train", odd + good), write(tmp_path, "dev", [*held_out, ([], [])])
    output = drnn("align", *train, "--also", *dev, tmp_path / "dev.align")
    assert output.out.splitlines() == ["", "", *(true_links(*pair) for pair in good)]
    assert (tmp_path / "dev.align").read_text().splitlines() == [*(true_links(*pair) for pair in held_out), ""]
    assert "from target to source" in output.err and "tokenized" not in output.err


def test_a_sentence_that_is_too_long_to_align_is_refused():
    with pytest.raises(InputError, match="line 2 has 1,025 words"):
        Aligner([(["a"], ["aa"]), (["a"] * 1025, ["aa"])])


def test_the_seed_decides_the_links():
    rng = random.Random(0)
    noise = [(rng.sample(WORDS, 4), rng.sample(WORDS, 4)) for _ in range(40)]
    assert Aligner(noise).links == Aligner(noise).links != Aligner(noise, seed=1).links


def test_files_of_unequal_length_are_refused_with_both_counts(drnn, tmp_path):
    (source, _), (_, target) = write(tmp_path, "one", corpus(3, 0)), write(tmp_path, "other", corpus(5, 0))
    output = drnn("align", source, target, status=2)
    assert "after 3 records" in output.err and "has 5" in output.err and not output.out


def test_raw_text_is_refused(drnn, tmp_path):
    files = write(tmp_path, "raw", [(["It is raining, isn't it?"], ["a", "b"])] * 3)
    assert "raw.source:1: the text seems not to be tokenized" in drnn("align", *files, status=2).err


def test_links_never_replace_an_input(drnn, tmp_path):
    train, dev = write(tmp_path, "train", corpus(3, 0)), write(tmp_path, "dev", corpus(3, 1))
    before = train[1].read_text("utf-8")
    drnn("align", *train, "--also", *dev, train[1], status=2)
    assert train[1].read_text("utf-8") == before


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "thot.alignment", None)
    with pytest.raises(InputError, match=r'pip install "\.\[align\]"'):
        Aligner(corpus(3, 0))
