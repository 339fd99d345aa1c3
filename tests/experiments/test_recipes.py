import json

import pytest

import drnn_jax as drnn
from train import ifttt, recipes
from train.recipe_scores import productions, score_recipes
from train.recipes import AGREED, ALL, INTELLIGIBLE, recipe

PHOTO = "Cam", "Cam.New_photo", ()
SAVE = recipe(PHOTO, ("Box", "Box.Add_file", [("Name", "my {{Caption}}"), ("Folder", "")]))
CODE = (
    "(ROOT (IF) (TRIGGER (Cam) (FUNC (New_photo) (PARAMS) (OUTPARAMS (Caption)))) (THEN) "
    '(ACTION (Box) (FUNC (Add_file) (PARAMS (Name ("my {{Caption}}")) (Folder (""))))))'
)


@pytest.fixture
def corpus(tmp_path):
    """A made-up full corpus. Recipe 6 is broken, and recipe 7 was never crawled."""
    rows = [["Filename", "Url", "ID", "Title", "Description", "Author", "Featured", "Uses", "Favorites", "Code"]]
    rows += [["", f"u{n}", "", f"Save photo {n}!", *[""] * 5, CODE if n < 6 else "(ROOT (IF))"] for n in range(7)]
    right, unclear = ["Cam", "New photo", "Box", "Add file"], ["unintelligible"] * 4
    votes = {"u3": [right] * 3 + [unclear], "u4": [right] * 2 + [[*right[:3], "Add link"]], "u5": [unclear]}
    files = {
        "recipe_summaries.tsv": rows,
        "train.urls": [["u0"], ["u1"], ["u6"]],
        "dev.urls": [["u2"]],
        "test.urls": [["u3"], ["u4"], ["u7"], ["u5"]],
        "ifttt_public.tsv": [["URL"], *([url, "-", *right] for url in votes)],
        "turk_public.tsv": [["URL"], *([url, "-", *vote] for url, own in votes.items() for vote in own)],
    }
    for name, lines in files.items():
        (tmp_path / name).write_bytes("".join("\t".join(cells) + "\r\n" for cells in lines).encode())
    return tmp_path


def test_the_full_corpus_is_split_by_address_and_judged_by_the_crowd(corpus, caplog):
    found = recipes.read_full(corpus, corpus)
    assert found.train == [(["save", "photo", str(n), "!"], SAVE) for n in (0, 1)]
    assert (len(found.dev), len(found.test)) == (1, 3)
    assert found.subsets == {AGREED: [0], INTELLIGIBLE: [1], ALL: [0, 1, 2]}
    assert "Skipping 1 of the 7 rows" in caplog.text


def test_the_script_scores_its_baselines_on_the_full_corpus(corpus, monkeypatch, capsys):
    monkeypatch.setattr(drnn, "tune_process", lambda: None)
    ifttt.main(data=corpus, out=corpus / "out", corpus=corpus, sets=("ifttt",), systems=())
    page = capsys.readouterr().out
    assert "| published: LSTM-DRNN | 90.1 | 78.2 | 77.4 |" in page
    assert page.count("| linear classifiers |" + " 100.0 |" * 7) == 3
    assert (corpus / "out/full.png").read_bytes().startswith(b"\x89PNG")
    assert [record.tree for record in drnn.read_trees(corpus / "out/runs/full/nearest/seed-0/test.jsonl")] == [SAVE] * 3


def test_productions_are_those_of_the_code():
    assert productions(SAVE) == {
        ("ROOT", "IF", "TRIGGER", "THEN", "ACTION"),
        ("TRIGGER", "if:Cam", "FUNC"),
        ("FUNC", "Cam.New_photo", "PARAMS"),
        ("ACTION", "then:Box", "FUNC"),
        ("FUNC", "Box.Add_file", "PARAMS"),
        ("PARAMS", "Name", "Folder"),
        ("Name", "my", "{{Caption}}"),
    }


def test_scores_of_a_wrong_function_and_of_no_answer():
    wrong = recipe(PHOTO, ("Box", "Box.Add_link", [("Name", "my {{Caption}}")]))
    scores = score_recipes([SAVE, SAVE], [wrong, None])
    assert (scores["channel"], scores["function"]) == (50, 0)
    assert scores["productions"] == pytest.approx(100 * (5 / 7 + 2 / 8) / 2)
    assert (scores["argument precision"], scores["argument recall"], scores["word f1"]) == (50, 25, 50)
    assert "argument f1" not in score_recipes([recipe(PHOTO, PHOTO)], [SAVE])


def test_training_trees_are_cut_and_lose_rare_words_but_never_functions():
    ((_, tree),) = recipes.learnable([([], SAVE)], most_nodes=8, most_labels=2)
    assert tree == recipe(PHOTO, ("Box", "Box.Add_file", [("Name", "<rare>"), ("Folder", "")]))


def test_zapier_keeps_a_title_in_one_split_and_sorts_nested_arguments(tmp_path):
    same = {"event_channel": "A", "event": "e", "action_channel": "B", "action": "f"}
    rule = "{u'to': [1, u'x'], u'at': {u'day': u'next week'}}"
    rows = [same | {"title": f"t{n % 50}", "description": f"d{n % 50}", "rule": rule} for n in range(100)]
    (tmp_path / "zapier").mkdir()
    (tmp_path / "zapier/Zapier_test.json").write_text(json.dumps(rows))
    found = recipes.read_zapier(tmp_path)
    assert found.test[0][1] == recipe(("A", "A.e", ()), ("B", "B.f", [("at.day", "next week"), ("to", "1 x")]))
    assert sum(len({words[0] for words, _ in split}) for split in (found.train, found.dev, found.test)) == 50


def test_the_public_half_has_the_known_subsets(data):
    found = recipes.read_half(data)
    assert (len(found.train), len(found.subsets[ALL]), len(found.subsets[AGREED])) == (39972, 998, 499)
