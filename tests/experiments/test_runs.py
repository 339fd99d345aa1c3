import json
import re
from pathlib import Path

import pytest

import drnn_jax as drnn
import train
from train.results import spread, table
from train.runs import Run, carry_out, fingerprint, launch


class Toy:
    """An experiment whose model is its seed, and which notes each training."""

    def __init__(self, out):
        self.out, self.trained, self.stop_at = out, [], None

    def __call__(self, systems="ab", seeds=2, quick=False, **settings):
        plan = [self.run(system, seed, settings) for system in systems for seed in range(seeds)]
        carry_out(plan, self.out, quick, lambda r: " ".join(r.cell("toy", s, "score") for s in r.systems("toy")))

    def run(self, system, seed, settings):
        def fit(folder):
            folder.mkdir(exist_ok=True)
            if (system, seed) == self.stop_at:
                raise KeyboardInterrupt
            self.trained.append((system, seed))
            return seed

        return Run("toy", system, seed, settings, fit, lambda model, folder: {"score": 10 + 2 * model})

    def results(self):
        return json.loads((self.out / "results.json").read_text())


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path)


def test_seeds_are_outermost_and_more_of_them_add_only_the_new_runs(toy, capsys):
    toy(seeds=2)
    assert capsys.readouterr().out == "11.0 ± 1.4 11.0 ± 1.4\n"
    first = toy.results()["runs"]
    toy(seeds=3)
    assert toy.trained == [("a", 0), ("b", 0), ("a", 1), ("b", 1), ("a", 2), ("b", 2)]
    assert toy.results()["runs"][:4] == first
    assert (toy.out / "results.md").read_text("utf-8") == "12.0 ± 2.0 12.0 ± 2.0\n"


def test_an_interrupted_run_leaves_results_and_goes_on_with_its_time(toy):
    toy.stop_at = "a", 1
    with pytest.raises(KeyboardInterrupt):
        toy()
    assert "2 of 4 runs" in (toy.out / "results.md").read_text()
    record = toy.out / "runs/toy/a/seed-1/record.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"training_seconds": 100}))
    toy.stop_at = None
    toy()
    assert len(toy.trained) == 4
    assert [run["training_seconds"] >= 100 for run in toy.results()["runs"]] == [False, False, True, False]


@pytest.mark.parametrize("finished", [True, False])
def test_a_run_with_other_options_or_data_is_refused_before_any_training(toy, finished):
    toy.stop_at = None if finished else ("b", 0)
    try:
        toy("b", 1, epochs=3, data=fingerprint([1]))
    except KeyboardInterrupt:
        assert not finished
    with pytest.raises(drnn.InputError, match="epochs was 3 and is now the default"):
        toy("ab", 1, data=fingerprint([1]))
    with pytest.raises(drnn.InputError, match="other data"):
        toy("ab", 1, epochs=3, data=fingerprint([2]))
    assert ("a", 0) not in toy.trained


def test_a_last_call_assembles_the_runs_of_two_others(toy):
    toy("a")
    toy("b")
    toy("ab")
    assert len(toy.trained) == len(toy.results()["runs"]) == 4


def test_quick_runs_never_stand_in_for_full_ones(toy):
    toy(quick=True)
    assert toy.results()["quick"]
    toy()
    assert len(toy.trained) == 8
    toy(quick=True)
    assert not toy.results()["quick"]
    assert "quick run" in (toy.out / "quick/results.md").read_text("utf-8")


def test_bad_input_gives_one_message_and_status_2(toy, monkeypatch, capsys):
    def main(*, seeds: int) -> None:
        toy(seeds=seeds)

    monkeypatch.setattr("sys.argv", ["toy", "--seeds", "0"])
    monkeypatch.setattr("logging.Logger.setLevel", lambda self, level: None)
    with pytest.raises(SystemExit) as stop:
        launch(main, "toy")
    assert stop.value.code == 2
    assert capsys.readouterr().err.startswith("these options leave nothing to run.")


def test_a_table_pads_short_rows_and_escapes_bars():
    rows = [["a|b", spread([1, 2, 3], 2), spread([4])], ["c", spread([])]]
    expected = ["| x | y | z |", "| --- | --- | --- |", r"| a\|b | 2.00 ± 1.00 | 4.0 |", "| c |  |  |"]
    assert table("xyz", rows).split("\n") == expected


def test_the_scripts_use_the_public_api_alone():
    text = "".join(path.read_text("utf-8") for path in Path(train.__file__).parent.glob("*.py"))
    assert set(re.findall(r"(?:from|import) drnn_jax.*", text)) == {"import drnn_jax as drnn"}
    assert {"train_parser"} < set(re.findall(r"\bdrnn\.(\w+)", text)) <= set(drnn.__all__)
