import pytest

import drnn_jax as drnn
from train.crf import CrfCaller
from train.function_calls import area_under_roc, calibration_error
from train.word_problems import Problem, solves


def test_the_crf_finds_names_that_it_has_never_seen():
    calls = [one for one in drnn.synthetic_calls(300) if one["target"]["function"] != "timer"]
    model = CrfCaller.tuned(calls[:-40], calls[-40:-20])
    assert [model.predict(one["source"]) for one in calls[-20:]] == [one["target"] for one in calls[-20:]]


def test_the_measures_of_confidence_have_their_known_values():
    confidence, is_right = [0.9, 0.1, 0.4, 0.4], [True, False, True, False]
    assert area_under_roc(confidence, is_right) == 3.5 / 4
    assert calibration_error(confidence, is_right, bins=2) == pytest.approx((0.5 + 0.3) / 4)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [("- number0 / number1 2.0", True), ("- / number1 2.0 number0", False), ("/ number0 0", False), ("pens", False)],
)
def test_a_problem_is_solved_by_any_expression_with_its_value(expression, expected):
    assert solves(drnn.parse_tree(expression, "prefix"), Problem([], None, [5.0, 4.0], 3.0)) == expected
