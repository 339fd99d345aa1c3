"""The native engine for tree models, and what it covers."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from drnn_jax.data.numbered import NumberedSentences
from drnn_jax.data.raw import FEATURES_PER_WORD
from drnn_jax.engines.interface import Encoded, FoundTrees, TreeModelSpec, TreeQuery
from drnn_jax.engines.native.arguments import (
    GrammarRecord,
    as_matrices,
    bounded,
    checked,
    config_of,
    grammar_record,
    point_to,
)
from drnn_jax.engines.native.library import Handle, Parameter, Plan, Request, check, load_library, native_status
from drnn_jax.errors import InputError
from drnn_jax.hardware import available_cores

_FEATURE_SIZE = 32  # as in `nn.encoders.recurrent`
_BRIEF_OPERATIONS = 2e10  # These take under a second, so Ctrl-C can wait for them.
_SMALL_BYTES = 1 << 28  # A search that needs no more than this does not ask how much memory there is.


def why_not_native(spec: TreeModelSpec, query: TreeQuery | None = None) -> str | None:
    """Return why the native engine cannot run a model here, or one of its searches, or None if it can."""
    return why_not_model(spec) or (why_not_query(query) if query else None) or native_status().problem


def why_not_model(spec: TreeModelSpec) -> str | None:
    """Return why the native engine cannot run a model, wherever it is built, or None if it can."""
    config = spec.config
    lacks = {
        f"the topology {config.topology}": config.topology != "bits",
        "an ensemble": config.ensemble > 1,
        "a cell of your own": not all(cell in ("lstm", "gru") for cell in (config.cell, config.encoder_cell)),
        "an encoder of your own": config.encoder not in ("recurrent", "tree") and not spec.pretrained,
    }
    return _first_lack(lacks)


def why_not_query(query: TreeQuery) -> str | None:
    """Return why the native engine cannot run a search, whatever the model, or None if it can."""
    return _first_lack({"sampling": query.search.samples > 0, "a constraint": query.constraint is not None})


def _first_lack(lacks: Mapping[str, bool]) -> str | None:
    reasons = (f"the native engine does not cover {what}. Use `engine='jax'`." for what in lacks if lacks[what])
    return next(reasons, None)


class NativeTreeEngine:
    """A `TreeEngine` for greedy and beam search on a CPU, in float32. It keeps its own copy of the weights.

    A sentence's results depend neither on its batch nor on the number of threads, down to the last bit. No thread
    outlives a search, so a process may fork between searches.

    Args:
        spec: The model. If `why_not_native` gives a reason, that is raised as an `InputError`.
        params: Its parameters, as the module's `init` returns them.
        encode: For a model with the tree encoder, the function that runs that encoder.
        threads: The most threads that a search uses. By default there is one for each available core.
        instruction_set: One of `native_status().instruction_sets`. By default it is the fastest.
    """

    def __init__(
        self,
        spec: TreeModelSpec,
        params: Mapping[str, Any],
        *,
        encode: Callable[[NumberedSentences], Encoded] | None = None,
        threads: int | None = None,
        instruction_set: str | None = None,
    ) -> None:
        reason = why_not_native(spec)
        if reason:
            raise InputError(reason)
        if spec.config.reads_trees != (encode is not None):
            raise InputError("the native engine needs `encode` for the tree encoder, and takes it for no other.")
        supported = native_status().instruction_sets
        self.instruction_set = instruction_set or supported[0]
        if self.instruction_set not in supported:
            raise InputError(f"this processor lacks {instruction_set}. Choose among {', '.join(supported)}.")
        self._spec = spec
        self._encode = encode
        self._threads = threads
        self._latest_grammar: GrammarRecord | None = None
        self._library = load_library()

        matrices = dict(as_matrices(params.get("params", {})))
        # What the encoder reads besides word vectors is put together here, and the library projects it.
        input_size = 0
        if spec.pretrained:
            self._state_scale = _own_copy(matrices, "encoder/state_scale", (1, 1))
            input_size += spec.pretrained.width
        if spec.features:
            self._feature_vectors = _own_copy(matrices, "encoder/feature_vectors", (spec.features, _FEATURE_SIZE))
            input_size += FEATURES_PER_WORD * _FEATURE_SIZE

        records = [Parameter(name.encode(), matrix.ctypes.data, *matrix.shape) for name, matrix in matrices.items()]
        parameters = (Parameter * len(records))(*records)
        kernels = supported.index(self.instruction_set)
        self._model = Handle(self._library.drnn_free_model)
        config = config_of(spec, input_size)
        check(self._library.drnn_load(config, parameters, len(records), kernels, self._model.pointer))

    def search(self, sentences: NumberedSentences, query: TreeQuery) -> FoundTrees:
        """Find the best trees of some sentences. Those of one sentence do not depend on the others."""
        reason = why_not_query(query)
        if reason:
            raise InputError(reason)
        request, arrays = self._request(sentences, query)

        plan = Plan()
        job = Handle(self._library.drnn_free_job, self._model, request, arrays)
        check(self._library.drnn_plan(self._model.pointer, request, plan, job.pointer))
        threads = _threads_that_fit(plan, request.threads)

        shape = request.sentences, request.n_best
        results = {
            "size": np.zeros(shape, np.int32),
            "score": np.full(shape, -np.inf, np.float32),
            "ranking_score": np.full(shape, -np.inf, np.float32),
            "cut": np.zeros(shape, bool),
            "blocked": np.zeros(shape, bool),
        }
        if self._spec.tags:
            results["tags"] = np.empty((request.tokens, self._spec.tags), np.float32)
        point_to(request, results)
        arrays |= results
        if threads <= 1 and plan.operations <= _BRIEF_OPERATIONS:
            self._work(job)
        else:
            self._work_in_threads(job, threads)

        nodes = int(results["size"].sum())
        label = np.empty(nodes, np.int32)
        parent = np.empty(nodes, np.int32)
        self._library.drnn_collect(job.pointer, label.ctypes.data, parent.ctypes.data)
        return FoundTrees(label, parent, np.zeros(nodes, bool), **results)

    def warm_up_calls(self, length: int, sentences: int) -> list[list[int]]:
        """Return one small call, since nothing here depends on a call's size."""
        return [[1]]

    def _request(self, sentences: NumberedSentences, query: TreeQuery) -> tuple[Request, dict[str, np.ndarray]]:
        """Return the library's record of a search, and the arrays that it points to."""
        search = query.search
        count = len(sentences.lengths)
        tokens = len(sentences.word)
        request = Request(
            sentences=count,
            tokens=tokens,
            beam=bounded(search.beam),
            n_best=bounded(search.n_best),
            max_depth=bounded(search.max_depth or 2**31),
            length_reward=search.length_reward,
            threads=bounded(self._threads or available_cores()),
        )
        tables = {}
        if query.grammar:
            grammar = self._latest_grammar  # Requests seldom differ in it.
            if grammar is None or grammar.tables is not query.grammar:
                grammar = grammar_record(query.grammar, self._spec.labels)
                self._latest_grammar = grammar
            request.grammar = grammar.record
            tables = grammar.arrays
        arrays = {
            "lengths": checked("lengths", sentences.lengths, np.int32, (count,)),
            "word": checked("word", sentences.word, np.int32, (tokens,)),
            "copy_labels": checked("copy_labels", sentences.copy_labels, np.int32, (tokens,)),
            **self._encoder_arrays(sentences),
        }
        arrays["node_limits"] = _node_limits(query, arrays["lengths"].tolist())
        if "kind" in sentences.columns:
            arrays["kind"] = checked("kind", sentences.columns["kind"], np.int32, (tokens,))
        point_to(request, arrays)
        return request, arrays | tables

    def _encoder_arrays(self, sentences: NumberedSentences) -> dict[str, np.ndarray]:
        """Return the encoder's results if it runs elsewhere, or else what it reads besides word vectors."""
        spec = self._spec
        tokens = len(sentences.word)
        if self._encode:
            directions = 2 if spec.config.bidirectional else 1
            width = spec.config.state_size // directions * directions
            encoded = self._encode(sentences)
            return {
                "states": checked("states", encoded.states, np.float32, (tokens, width)),
                "summary": checked("summary", encoded.summary, np.float32, (len(sentences.lengths), width)),
            }
        parts = []
        if spec.pretrained and tokens:
            vectors = checked("vectors", sentences.columns.get("vectors"), np.float32, (tokens, spec.pretrained.width))
            with np.errstate(over="ignore", invalid="ignore"):  # The library refuses what is not finite.
                parts.append(vectors * self._state_scale)
        if spec.features and tokens:
            features = checked("features", sentences.columns.get("features"), np.int32, (tokens, FEATURES_PER_WORD))
            if features.view(np.uint32).max() >= spec.features:  # A negative number counts as a huge one.
                raise InputError(
                    "the word shapes were numbered for another model. Number them with this model's codec."
                )
            parts.append(self._feature_vectors.take(features, axis=0).reshape(tokens, -1))
        return {"inputs": np.hstack(parts) if len(parts) > 1 else parts[0]} if parts else {}

    def _work(self, job: Handle) -> None:
        check(self._library.drnn_work(job.pointer))

    def _work_in_threads(self, job: Handle, threads: int) -> None:
        """Leave the work to other threads, so that this one can answer a signal."""
        from concurrent.futures import ThreadPoolExecutor  # A process that serves single requests never needs it.

        with ThreadPoolExecutor(threads) as pool:
            try:
                for worker in [pool.submit(self._work, job) for _ in range(threads)]:
                    worker.result()
            finally:
                self._library.drnn_cancel(job.pointer)


def _own_copy(matrices: Mapping[str, np.ndarray], name: str, shape: tuple[int, int]) -> np.ndarray:
    matrix = checked(name, matrices.get(name), np.float32, shape)
    if not np.isfinite(matrix).all():
        raise InputError(f"the model is damaged: {name} holds a NaN or an infinity. Restore a copy of it.")
    return matrix.copy()


def _node_limits(query: TreeQuery, lengths: list[int]) -> np.ndarray:
    """Return each sentence's node limit."""
    limits = {length: bounded(query.node_limit(length)) for length in set(lengths)}
    return np.array([limits[length] for length in lengths], np.int32)


def _threads_that_fit(plan: Plan, most: int) -> int:
    """Return how many threads have work, and memory for it. Refuse a search that has too little even for one."""
    threads = max(min(most, plan.groups), 1)
    if plan.result_bytes + threads * plan.thread_bytes <= _SMALL_BYTES:
        return threads
    from drnn_jax.memory_limit import host_memory  # It imports psutil, which would delay a first answer.

    available = host_memory() / 2
    needed = plan.result_bytes + plan.thread_bytes
    if needed > available:
        raise InputError(
            f"this search may need {needed / 1e9:,.1f} GB, but may use only {available / 1e9:,.1f}, which is half of "
            "the memory. Lower `beam` or `max_nodes`, or give fewer or shorter sentences."
        )
    return min(threads, int((available - plan.result_bytes) / max(plan.thread_bytes, 1)))
