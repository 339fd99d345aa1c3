import jax
import pytest

import drnn_jax as drnn
from drnn_jax.diagnostics import cuda_graphs

PLAIN = cuda_graphs._Results([2.0, 1.0], ["a", "b"], train_per_second=100, greedy_per_second=100)


@pytest.mark.parametrize(
    ("changes", "use", "reason"),
    [
        ({"train_per_second": 200}, True, "2.00 times"),
        ({"train_per_second": 102}, False, "1.02 times"),
        ({"train_per_second": 200, "greedy_per_second": 50}, False, "0.50 times"),
        ({"train_per_second": 200, "losses": [2.0, 1.1]}, False, "changes the results"),
        ({"train_per_second": 200, "answers": ["a", "c"]}, False, "changes the results"),
    ],
)
def test_the_flag_is_advised_only_if_it_is_faster_and_changes_nothing(changes, use, reason):
    verdict = cuda_graphs._judge(PLAIN, PLAIN._replace(**changes))
    assert verdict["use"] is use
    assert reason in verdict["reason"]


@pytest.fixture
def trial():
    pairs = [pair for pair in drnn.synthetic_parses(20) if len(pair[0]) < 9]
    model = drnn.untrained_reorderer(jax.random.key(0), [parse for parse, _ in pairs], model="base", state_size=4)
    return cuda_graphs.Trial(model, pairs, batch=8, precision="float32", seconds=0)


@pytest.mark.slow
def test_another_process_accepts_the_flag_and_gives_the_same_results(trial):
    assert "with the same results" in cuda_graphs.try_cuda_graphs(trial)["reason"]


@pytest.mark.slow
def test_a_process_that_dies_of_the_flag_is_reported(trial, monkeypatch):
    monkeypatch.setattr(cuda_graphs, "FLAG", "--xla_no_such_flag=true")
    verdict = cuda_graphs.try_cuda_graphs(trial)
    assert verdict["use"] is False
    assert "it failed" in verdict["reason"]
