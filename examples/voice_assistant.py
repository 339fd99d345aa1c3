"""The loop of a voice assistant, which acts when it is sure, asks when it is not, and otherwise declines.

Each line of standard input stands for what a speech recogniser heard. This trains a toy model, and talks to it:

    python -c "import drnn_jax as drnn; drnn.train_json(drnn.synthetic_calls(900), language='en', folder='calls')"
    echo "call mum" | python examples/voice_assistant.py calls

For a model of your own, edit `VALUES`. It needs a confidence, so train it with dev data or 300 examples.
"""

import argparse
import sys
from collections.abc import Iterator

import drnn_jax as drnn

# A list for each key of the model's answers. They may change at any time, with no retraining.
VALUES = {"name": ["Ada", "Jonathan", {"value": "Zoë Ångström", "synonyms": ["Zoë", "mum"]}]}

# Choose both thresholds on your own dev data.
ASK_FROM = 0.3
ACT_FROM = 0.9  # A name that had to be corrected gets at most 0.8, so the assistant always asks about it.


def act(call: object) -> None:
    """Here an assistant would dial the number, or start the timer."""
    print(f"Doing {call!r}", flush=True)


def is_confirmed(call: object, utterances: Iterator[str]) -> bool:
    print(f"Did you mean {call!r}?", flush=True)
    return next(utterances, "").strip(" .!").lower() == "yes"


def converse(model: drnn.JsonParser, utterances: Iterator[str]) -> None:
    for utterance in utterances:
        (answer,) = model.search([utterance], min_confidence=ASK_FROM)
        if answer.abstained:
            print("Sorry, I cannot do that.", flush=True)
            print(*answer.errors, file=sys.stderr)  # for the log
        elif answer.confidence >= ACT_FROM or is_confirmed(answer.target, utterances):
            act(answer.target)
        else:
            print("Cancelled.", flush=True)


def main() -> None:
    arguments = argparse.ArgumentParser()
    arguments.add_argument("model", help="the folder of a JSON model that has a confidence")
    model = drnn.load(arguments.parse_args().model).with_values(VALUES)
    model.warm_up()
    converse(model, (line.strip() for line in sys.stdin))


if __name__ == "__main__":
    main()
