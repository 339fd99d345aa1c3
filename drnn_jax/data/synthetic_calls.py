"""Generated requests with their function calls, for the demo and for tests."""

import random
from typing import Any

_SYLLABLES = ["ka", "lo", "mi", "ra", "ben", "tu", "sha", "vi", "no", "el", "dor", "an"]
_CHORES = ["buy", "fix", "clean", "return", "pick up", "paint"]
_THINGS = ["the bike", "some milk", "my library books", "the old fence", "a lamp", "the car"]
_REQUESTS = {
    "call": ["Call {name}.", "Please ring {name}", "Can you get {name} on the phone?"],
    "remind": ["Remind me to {task} at {time}.", "At {time}, remind me to {task}", "Remind me to {task}!"],
    "timer": ["Set a timer for {minutes} minutes.", "{minutes} minute timer, please", "Wake me in {minutes} minutes"],
}


def synthetic_calls(count: int, seed: int = 0) -> list[dict[str, Any]]:
    """Generate requests to a toy assistant, most of whose names and numbers occur only once.

    Args:
        count: How many to generate.
        seed: Decides them.

    Returns:
        Examples for `train_json`.

    Example:
        >>> sorted(synthetic_calls(1)[0])
        ['source', 'target']
    """
    rng = random.Random(seed)
    examples = []

    def word() -> str:
        return "".join(rng.choices(_SYLLABLES, k=rng.randint(1, 4)))

    for function in rng.choices(list(_REQUESTS), k=count):
        values = {
            "name": " ".join(word().title() for _ in range(rng.randint(1, 2))),
            "task": f"{rng.choice(_CHORES)} {rng.choice([*_THINGS, f'the {word()}', f'a {word()} {word()}'])}",
            "time": rng.choice([f"{rng.randint(1, 12)}:{rng.randint(0, 59):02}pm", f"{rng.randint(1, 12)} am"]),
            "minutes": rng.randint(1, 240),
        }
        request = rng.choice(_REQUESTS[function])
        arguments = {key: value for key, value in values.items() if f"{{{key}}}" in request}
        examples.append({"source": request.format(**values), "target": {"function": function, "arguments": arguments}})
    return examples
