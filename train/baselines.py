"""Classical baselines over bags of words: retrieval, a linear classifier, and word-for-word translation."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np
from scipy import sparse
from scipy.special import softmax

Answer = TypeVar("Answer", bound=Hashable)
Sentences = Sequence[Sequence[str]]


def nearest(train: Sequence[tuple[Sequence[str], Answer]], sentences: Sentences) -> list[Answer]:
    """For each sentence, the commonest answer of the training sentences that share most words and word pairs."""
    known, answers = zip(*train, strict=True)
    bags = _bags(known)
    columns = bags(known).T.tocsr()
    sizes = columns.sum(axis=0)
    found = []
    for words in sentences:
        shared = (bags([words]) @ columns).toarray()[0]
        overlap = shared / np.maximum(len(_grams(words)) + sizes - shared, 1)
        found.append(Counter(answers[index] for index in np.flatnonzero(overlap == overlap.max())).most_common(1)[0][0])
    return found


def classifier(
    train: Sequence[tuple[Sequence[str], tuple[str, ...]]],
    dev: Sequence[tuple[Sequence[str], tuple[str, ...]]],
    epochs: int = 6,
) -> Callable[[Sentences], list[tuple[str, ...]]]:
    """Softmax regression on words and word pairs, trained by AdaGrad, at the epoch that is best on `dev`.

    A class is a tuple of parts, such as a channel and a function. Classes share the weights of their common parts.
    """
    known, answers = zip(*train, strict=True)
    classes = {answer: index for index, answer in enumerate(dict.fromkeys(answers))}
    parts = _indicators(list(classes), tuple)(list(classes))
    bags = _bags(known, least=2)
    inputs = bags(known)
    targets = np.array([classes[answer] for answer in answers])
    weights = np.zeros((inputs.shape[1], parts.shape[1]), np.float32)
    squares = np.full_like(weights, 0.1)
    random = np.random.default_rng(0)
    names = list(classes)

    def predict(weights: np.ndarray, sentences: Sentences) -> list[tuple[str, ...]]:
        return [names[index] for index in (bags(sentences) @ weights @ parts.T).argmax(axis=1)]

    best = weights
    most = -1
    for _ in range(epochs):
        for batch in np.array_split(random.permutation(len(targets)), -(-len(targets) // 128)):
            used = np.unique(inputs[batch].indices)
            rows = inputs[batch][:, used]
            error = softmax(rows @ weights[used] @ parts.T, axis=1)
            error[np.arange(len(batch)), targets[batch]] -= 1
            gradient = rows.T @ (error @ parts)
            squares[used] += gradient**2
            weights[used] -= 0.2 * gradient / np.sqrt(squares[used])
        found = predict(weights, [words for words, _ in dev])
        right = sum(guess == answer for guess, (_, answer) in zip(found, dev, strict=True))
        if right > most:
            best = weights.copy()
            most = right
    return lambda sentences: predict(best, sentences)


def glossary(sources: Sentences, targets: Sentences, rounds: int = 6) -> dict[str, str]:
    """Each source word's likeliest translation under IBM Model 1."""
    numbers: list[dict[str, int]] = [{"": 0}, {}]  # the empty word explains target words that translate nothing
    links = []
    for pair in zip(sources, targets, strict=True):
        source, target = (
            [own.setdefault(w, len(own)) for w in words] for own, words in zip(numbers, pair, strict=True)
        )
        links.append(np.add.outer(np.array(target, np.int64) << 32, [0, *source]))
    widths = np.concatenate([np.full(*rows.shape) for rows in links])
    token = np.repeat(np.arange(len(widths)), widths)
    keys, link = np.unique(np.concatenate([rows.ravel() for rows in links]), return_inverse=True)
    target_of, source_of = np.divmod(keys, 1 << 32)
    probability = np.ones(len(keys))
    for _ in range(rounds):
        counts = np.bincount(link, probability[link] / np.bincount(token, probability[link])[token])
        probability = counts / np.bincount(source_of, counts)[source_of]
    source_words, target_words = map(list, numbers)
    order = np.argsort(probability)  # so that each word's likeliest comes last, and stays
    return {source_words[s]: target_words[t] for s, t in zip(source_of[order], target_of[order], strict=True) if s}


def _grams(words: Sequence[str]) -> list[Hashable]:
    return list(dict.fromkeys([*words, *pairwise(words)]))


def _bags(known: Sentences, least: int = 1) -> Callable[[Sentences], sparse.csr_array]:
    return _indicators(known, _grams, least)


def _indicators(
    known: Sentences, features: Callable[[Sequence[str]], Sequence[Hashable]], least: int = 1
) -> Callable[[Sentences], sparse.csr_array]:
    """A function from sentences to rows of 0 and 1, with a column for each feature that `least` of `known` have."""
    counts = Counter(feature for words in known for feature in features(words))
    columns = {feature: index for index, feature in enumerate(f for f, count in counts.items() if count >= least)}

    def rows(sentences: Sentences) -> sparse.csr_array:
        found = [[columns[feature] for feature in features(words) if feature in columns] for words in sentences]
        indices = np.array([index for row in found for index in row], int)
        ends = np.cumsum([0, *map(len, found)])
        return sparse.csr_array((np.ones(len(indices), np.float32), indices, ends), (len(found), len(columns)))

    return rows
