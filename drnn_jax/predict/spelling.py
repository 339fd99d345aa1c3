"""Find the known word that a typing slip has changed."""

from drnn_jax.data.vocabulary import UNKNOWN, Vocabulary

_SHORTEST_WORD = 3
_SHORTEST_WITH_AN_EXTRA_LETTER = 6  # In a shorter word, one more letter often makes another: "ein" and "kein".
_LONGEST_WORD = 40


class Corrector:
    """Undoes one dropped, doubled, swapped or extra letter. Of several known words, the commonest wins.

    A changed letter is never undone, since it is what tells "light" from "night".

    >>> corrector = Corrector(Vocabulary(["light", "kitchen"]))
    >>> [corrector.number(word) for word in ["ligt", "lihgt", "lightt", "kitchens", "night"]]
    [1, 1, 1, 2, 0]
    """

    def __init__(self, words: Vocabulary) -> None:
        self._words = words
        self._shortened = {
            word[:index] + word[index + 1 :]: words[word]
            for word in reversed(words.entries)
            if _SHORTEST_WORD <= len(word) <= _LONGEST_WORD
            for index in range(len(word))
        }

    def number(self, word: str) -> int:
        """Return the number of the word that was meant by an unknown one in lower case, or `UNKNOWN`."""
        if not word.isalpha() or not _SHORTEST_WORD <= len(word) <= _LONGEST_WORD:
            return UNKNOWN
        meant = []
        for index in range(len(word)):
            if len(word) > _SHORTEST_WITH_AN_EXTRA_LETTER or word[index] == word[index - 1 : index]:
                meant.append(word[:index] + word[index + 1 :])
            if index:
                meant.append(word[: index - 1] + word[index] + word[index - 1] + word[index + 1 :])
        return min(filter(None, [self._shortened.get(word), *self._words.numbers(meant)]), default=UNKNOWN)
