import json
import logging
from pathlib import Path

import jax
import pytest

from drnn_jax.cli.main import main

TINY = "--state-size 16 --word-size 8 --label-size 8 --dropout 0 --learning-rate 0.03"
JOBS = "jobs in rome\tjob(X), loc(X, rome)\njobs not in oslo\tjob(X), \\+ loc(X, oslo)\n"
TABLE = "id\ttext\tquery\n" + "".join(f"7\t{line}\n" for line in JOBS.splitlines() * 10)
COLUMNS = "--columns text query --format prolog"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    (folder / "jobs.txt").write_text(TABLE)
    main(f"tree train {folder}/jobs.txt {COLUMNS} --out {folder}/model --epochs 60 {TINY}".split())
    return folder / "model"


def test_output_record_n_answers_input_record_n_in_the_notation_trained_on(drnn, model):
    Path("in.txt").write_text("Jobs not in Oslo\tignored\n\njobs in rome\n")
    for flags in ("", "--beam 2"):
        assert drnn(f"tree predict {model} {flags} in.txt")[:2] == (
            0,
            "job(X), \\+ loc(X, oslo)\n\njob(X), loc(X, rome)\n",
        )
    assert drnn(f"tree predict {model} in.txt --to brackets --max-depth 2")[1].splitlines()[2] == "(and job loc)"


def test_json_lines_are_known_without_a_suffix_and_need_no_trees(drnn, model):
    Path("piped").write_text('{"source": "jobs in rome"}\n')
    assert drnn(f"tree predict {model} piped")[1] == "job(X), loc(X, rome)\n"


def test_a_model_remembers_its_column_and_the_flag_chooses_another(drnn, model):
    Path("in.csv").write_text('query,text,other\n"job(X), loc(X, rome)",jobs in rome,jobs not in oslo\n')
    assert drnn(f"tree predict {model} in.csv") == (0, "job(X), loc(X, rome)\n", "")
    assert drnn(f"tree predict {model} in.csv --column other")[1] == "job(X), \\+ loc(X, oslo)\n"
    Path("plain.txt").write_text(JOBS.splitlines()[0])
    expected = drnn(f"tree likelihood {model} plain.txt --format prolog")[1]
    assert drnn(f"tree likelihood {model} in.csv {COLUMNS}")[1] == expected


def test_the_dev_file_has_its_own_flags(drnn):
    Path("table.txt").write_text("id\ta\t(f a)\n")
    Path("trees.txt").write_text("(f a)\n")
    assert "with --dev-columns" in drnn("tree train gold.txt --dev table.txt --out model")[2]
    assert "with --dev-source" in drnn("tree train gold.txt --dev trees.txt --out model")[2]
    assert "gold.txt:1: there is no column 3" in drnn("tree train table.txt --columns 2 3 --dev gold.txt --out m")[2]
    assert "no column 4" in drnn("tree train table.txt --columns 2 3 --dev gold.txt --dev-columns 1 4 --out m")[2]


def test_an_export_goes_to_a_new_file_only(drnn, model):
    command = f"tree export {model} --sentences 1 --length 4 --out search.bin"
    assert drnn(command)[0] == 0
    assert jax.export.deserialize(bytearray(Path("search.bin").read_bytes())).in_avals[0].shape == (1, 4)
    assert "exists already" in drnn(command)[2]


def test_a_file_that_unordered_took_for_a_label_is_named(drnn):
    assert "took gold.txt for a label" in drnn("tree train --unordered and or gold.txt --out model")[2]


def test_the_n_best_come_with_the_scores_that_likelihood_gives(drnn, model):
    Path("in.txt").write_text("jobs in rome\n")
    best, second = json.loads(drnn(f"tree predict {model} in.txt --beam 2 --n-best 2 --no-rerank")[1])
    Path("trees.txt").write_text(f"jobs in rome\t{best['tree']}\n\njobs in rome\t{second['tree']}\n")
    scores = drnn(f"tree likelihood {model} trees.txt --format prolog")[1].splitlines()
    assert best["score"] > second["score"]
    assert scores[1] == ""
    assert [float(scores[0]), float(scores[2])] == pytest.approx([best["score"], second["score"]], abs=1e-3)


def test_the_same_command_leaves_a_finished_run_alone_and_another_is_refused(drnn, model):
    command = f"tree train {model.parent}/jobs.txt {COLUMNS} --out {model} --epochs 60 {TINY}"
    status, _, log = drnn(command)
    assert (status, "already finished" in log) == (0, True)
    status, _, log = drnn(f"{command} --seed 1")
    assert (status, "--seed was 0 and is now 1" in log) == (2, True)


def conllu(*words):
    return "".join(f"{n}\t{form}\t_\t_\t_\t_\t{head}\t_\t_\t_\n" for n, (form, head) in enumerate(words, 1)) + "\n"


@pytest.mark.parametrize("topology", ["", "--topology sequence"])
@pytest.mark.slow
def test_dependency_trees_train_in_one_shape_and_give_their_sentences_back(drnn, topology, caplog):
    projective = conllu(("the", 3), ("black", 3), ("cat", 4), ("sleeps", 0), ("now", 4))
    Path("en.conllu").write_text(projective * 40 + conllu(("a", 3), ("b", 4), ("c", 0), ("d", 3)))
    Path("fr.txt").write_text("le chat noir dort\n" * 40 + "x\n")
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        status, _, log = drnn(f"tree train en.conllu --source fr.txt --out model --epochs 20 {TINY} {topology}")
    assert status == 0
    assert caplog.text.count("Compiling jit(step)") == 1
    assert ("1 of 41 trees have crossing arcs" in log) == (not topology)
    assert drnn("tree predict model fr.txt --to text")[1].startswith("the black cat sleeps now\n")


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (b"a\t(f a)\nb\t(f b\n", "", "bad.txt:2:"),
        (b"", "", "bad.txt:"),
        (b"caf\xe9\t(f a)\n", "", "UTF-8"),
        (b"(f a)\n", "", "bad.txt:1: this tree has no sentence"),
        (b"a\t(f a)\nb\t\n", "", "bad.txt:2: this sentence has no tree"),
        (b"(f a)\n", "--source gold.txt", "gold.txt"),
        (JOBS.encode(), "", "--format prolog"),
        (b'{"source": "a", "labels": ["f", "g"], "parents": [1, 0]}', "--format jsonl", "cycle"),
        (b"a\t(f a)\n", "--no-attention --copy", "--copy needs attention"),
    ],
)
def test_bad_training_input_gets_one_message_and_leaves_no_folder(drnn, content, flags, message):
    Path("bad.txt").write_bytes(content)
    status, _, log = drnn(f"tree train bad.txt --out model {flags}")
    assert (status, len(log.splitlines())) == (2, 1)
    assert message in log
    assert not Path("model").exists()


def test_a_missing_model_is_named_and_not_created(drnn):
    status, _, log = drnn("tree predict nowhere gold.txt")
    assert (status, log.startswith("nowhere: there is no such model")) == (2, True)
    assert not Path("nowhere").exists()


@pytest.mark.slow
def test_the_demo_draws_both_models(drnn):
    status, out, _ = drnn("demo")
    assert status == 0
    ours, source_order = (float(line.split()[-1]) for line in out.splitlines() if "BLEU" in line)
    assert ours > source_order
    assert out.count("predicted") == 3
    assert '{"function": "remind", "arguments": {"task": "fix the café sign", "time": "5:30pm"}}' in out


def test_a_search_too_large_to_number_is_refused(drnn, model):
    status, _, log = drnn(f"tree predict {model} gold.txt --engine jax --beam 100000000")
    assert (status, "Lower --beam" in log) == (2, True)


@pytest.mark.slow
def test_an_untrained_model_writes_only_programs_and_keeps_its_grammar(drnn):
    Path("code.txt").write_text("set x to 1\tx = 1\nif a, call f with 'b c'\t\"if a:\\n  f('b c')\"\n" * 2)
    Path("new.txt").write_text("for (myVar) : 007, 'd e' 2.5 !\n" * 30)
    tiny = "--state-size 4 --word-size 4 --label-size 4 --epochs 1 --learning-rate 0"
    assert drnn(f"tree train code.txt --format python --out model {tiny}")[0] == 0
    assert "Module" in json.dumps(json.loads(Path("model/model.json").read_text())["grammar"])
    out = drnn("tree predict model new.txt --samples 1 --temperature 9")[1]
    assert out.count("\n") == 30 and "not Python" not in out
    assert "myVar" in out and "2.5" in out
    Path("predicted.txt").write_text(drnn("tree predict model code.txt --beam 2")[1])
    assert json.loads(drnn("tree score code.txt predicted.txt --format python --json")[1])["trees"] == 4
