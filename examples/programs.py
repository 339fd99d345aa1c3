"""Learn to write Python from descriptions. The model copies names that it has never seen, and no code is executed."""

import random

import drnn_jax as drnn

TEMPLATES = [
    ("set {a} to {n}", "{a} = {n}"),
    ("add {a} to {b}", "{b} += {a}"),
    ("call {a} with '{b} {n}'", "{a}('{b} {n}')"),
    ("print each {a} in {b}", "for {a} in {b}:\n    print({a})"),
    ("if {a} is above {n}, delete {b}", "if {a} > {n}:\n    del {b}"),
]


def make_pair(generator: random.Random) -> tuple[str, drnn.Tree]:
    """Fill a template with invented names and a number."""
    sentence, code = generator.choice(TEMPLATES)
    values = {name: f"{name}_{generator.randrange(10_000)}" for name in "ab"} | {"n": generator.randrange(1000)}
    return sentence.format(**values), drnn.parse_tree(code.format(**values), "python")


def main() -> None:
    generator = random.Random(0)
    pairs = [make_pair(generator) for _ in range(300)]

    # The format brings a tokenizer that keeps identifiers whole, and the grammar of Python.
    sizes = {"state_size": 32, "word_size": 16, "label_size": 16}
    parser = drnn.train_parser(pairs, format="python", epochs=20, learning_rate=0.02, **sizes)

    requests = ["print each row in lookup_table", "if maxSize is above 2.5, delete cache", "call log with 'all done'"]
    for request, tree in zip(requests, parser.predict(requests), strict=True):
        print(f"# {request}\n{drnn.python_source(tree)}\n")


if __name__ == "__main__":
    main()
