import ast

import drnn_jax as drnn
from train.described_code import Example, describe, make_splits
from train.programs import nearest_with_new_names, scores


def example(code):
    return Example(describe(ast.parse(code).body[0]), drnn.parse_tree(code, "python"))


def test_a_statement_is_described_once_and_one_without_a_rule_is_left_out(tmp_path):
    (tmp_path / "a.py").write_text("a.b += f(c[0], d='e')\nimport x\n" * 2)
    [found] = [one for examples in make_splits([tmp_path / "a.py"]).values() for one in examples]
    assert found.sentence == "add the result of f with (item 0 of c) and 'e' as d to the b of a"


def test_the_baseline_puts_new_names_into_a_known_pattern():
    train = [example("x.y = 'p q'"), example("f(x, 1)")]
    wanted = [example("g(z, 22)"), example("u.v = 'r'")]
    assert nearest_with_new_names(train, [one.sentence for one in wanted]) == [one.tree for one in wanted]


def test_a_missing_answer_is_wrong_and_a_program_may_still_not_compile():
    right = example("return a")
    answers = [right.tree, None, drnn.parse_tree("f(a=1, a=2)", "python"), drnn.parse_tree("break", "python")]
    assert scores(answers, [right] * 4) == {"all": 25, "1-10": 25, "compile": 50}
