"""Read the model-written paraphrases of figure 6."""

import re
from pathlib import Path
from typing import NamedTuple

import drnn_jax as drnn


class Paraphrase(NamedTuple):
    """A French sentence, and two English dependency trees that mean the same."""

    kind: str
    source: list[str]
    target: drnn.Tree
    changed: drnn.Tree


def read_paraphrases() -> list[Paraphrase]:
    path = Path(__file__).with_suffix(".tsv")
    rows = (line.split("\t") for line in path.read_text("utf-8").splitlines() if not line.startswith("#"))
    return [Paraphrase(kind, source.split(), phrase_tree(one), phrase_tree(other)) for kind, source, one, other in rows]


def phrase_tree(text: str) -> drnn.Tree:
    """The dependency tree of a sentence such as `[the *dog] *barks .`, where a star marks each phrase's head."""
    words: list[str] = []
    parents: list[int] = []
    phrases: list[list[tuple[int, bool]]] = [[], []]  # the members of each open phrase, and whether they have the star
    for token in re.findall(r"[\[\]]|[^\s\[\]]+", f"{text}]"):
        if token == "[":
            phrases.append([])
        elif token == "]":
            members = phrases.pop()
            (head,) = (word for word, starred in members if starred)
            for word, starred in members:
                parents[word] = -1 if starred else head
            phrases[-1].append((head, False))
        else:
            phrases[-1].append((len(words), token.startswith("*")))
            words.append(token.removeprefix("*"))
            parents.append(-1)
    return drnn.Tree(words, parents, range(len(words)))
