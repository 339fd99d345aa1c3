import weakref

from drnn_jax.predict.streams import with_answers


class Record:
    pass


def test_a_search_that_reads_ahead_still_has_its_answers_paired_with_their_own_records():
    def search(lists):
        return [[2 * number for number in own] for own in lists]

    assert list(with_answers([[1, 2], [], [3]], search)) == [[(1, 2), (2, 4)], [], [(3, 6)]]


def test_answered_records_are_not_kept_alive():
    alive = weakref.WeakSet()
    records, counts = ([Record()] for _ in range(100)), []
    for ((record, _),) in with_answers(records, lambda lists: ([0] * len(own) for own in lists)):
        alive.add(record)
        counts.append(len(alive))
    assert len(counts) == 100 and max(counts) <= 2
