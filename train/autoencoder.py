"""Autoencoders of arithmetic expressions: reconstruction, samples from the prior, and a path between two trees."""

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import jax
import numpy as np
import optax

import drnn_jax as drnn
from train.autoencoder_model import Autoencoder, decoder_config
from train.expressions import ARITIES, MAX_NODES, is_well_formed, random_expressions
from train.results import Results, table
from train.runs import Run, carry_out, fingerprint, given, launch, log

System = Literal["plain", "variational"]

_NODE_LIMIT = 2 * MAX_NODES  # A search has room to write a tree that is too large.
_PATH_POINTS = 6
_PATH_NODES = 7


class Splits(NamedTuple):
    """Expressions, of which no two are equal."""

    train: list[drnn.Tree]
    dev: list[drnn.Tree]
    test: list[drnn.Tree]


@dataclass(frozen=True)
class Settings:
    """The model and its training."""

    width: int = 96
    latent: int | None = None  # the width of a variational autoencoder's code
    kl_weight: float = 0.0  # It rises from zero to this over the first half of the run.
    epochs: int = 4
    batch: int = 64
    learning_rate: float = 0.01


class Trained(NamedTuple):
    codec: drnn.TreeCodec
    model: Autoencoder
    params: Any


SYSTEMS = {"plain": Settings(), "variational": Settings(width=64, latent=32, kl_weight=0.05, epochs=2)}


def main(
    *,
    out: Path,
    quick: bool = False,
    systems: tuple[System, ...] = get_args(System),
    seeds: int = 3,
    epochs: int | None = None,
    kl_weight: float | None = None,
) -> None:
    """Train autoencoders on generated expressions, and score them on unseen ones. A second call skips finished runs.

    Args:
        out: Where the runs and the results go.
        quick: One brief run of each system on a few expressions, to see that all works.
        systems: The models.
        seeds: Runs of each system. They share the expressions.
        epochs: Passes over the training data, in place of the default number.
        kl_weight: The final weight of the variational autoencoder's KL term. 1 gives the evidence lower bound.
    """
    drnn.tune_process()
    if kl_weight is not None and not kl_weight >= 0:
        raise drnn.InputError(f"--kl-weight is {kl_weight}. It must be at least 0.")
    if quick:
        seeds = 1
        epochs = epochs or 1
    splits = make_splits(2000, 200) if quick else make_splits(60_000, 2000)
    source = {"data": fingerprint(splits)}
    plan = []
    for system in systems:
        settings = SYSTEMS[system]
        settings = replace(settings, **given(epochs=epochs, kl_weight=kl_weight if settings.latent else None))
        for seed in range(seeds):
            fit = partial(train_autoencoder, splits.train, settings, seed)
            plan.append(Run("expressions", system, seed, source | asdict(settings), fit, partial(score, splits)))
    carry_out(plan, out, quick, report)


def make_splits(train: int, held_out: int) -> Splits:
    """Generate this many expressions to train on, and this many for each of dev and test."""
    trees = random_expressions(train + 2 * held_out)
    return Splits(trees[:train], trees[train:-held_out], trees[-held_out:])


def train_autoencoder(trees: Sequence[drnn.Tree], settings: Settings, seed: int, folder: Path | None = None) -> Trained:
    """Train in a plain Optax loop, because the loss depends on the step. Nothing is kept in `folder`."""
    codec = drnn.TreeCodec.fit(trees, decoder_config(settings.width))
    model = Autoencoder(len(codec.labels), codec.config, settings.latent)
    batches = drnn.tree_batches(codec, trees, size=settings.batch, epochs=settings.epochs, seed=seed)
    # The schedules are arguments of the step, so that runs of different lengths share one compiled program.
    progress = np.linspace(0, 1, batches.steps)
    kl_weights = np.interp(progress, [0, 0.5], [0, settings.kl_weight])
    rates = np.interp(progress, [0, 0.02, 1], [0, settings.learning_rate, 0])
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.99))
    first_key, noise_key = jax.random.split(jax.random.key(seed))

    def loss(params: Any, forest: drnn.Forest, key: jax.Array, kl_weight: float) -> jax.Array:
        terms: Any = model.apply(params, forest, key)
        log_probability, divergence = terms
        return (kl_weight * divergence - log_probability).sum() / (forest.roots() >= 0).sum()

    @partial(jax.jit, donate_argnums=(0, 1))
    def train_step(params: Any, state: Any, rate: float, *arguments: Any) -> tuple[Any, Any, jax.Array]:
        value, gradient = jax.value_and_grad(loss)(params, *arguments)
        updates, state = optimizer.update(gradient, state)
        return optax.apply_updates(params, optax.tree.scale(-rate, updates)), state, value

    params = jax.jit(model.init)(first_key, codec.pack_trees(trees[:1]), noise_key)
    state = jax.jit(optimizer.init)(params)
    for step, (_, forest) in enumerate(batches):
        key = jax.random.fold_in(noise_key, step)
        params, state, value = train_step(params, state, rates[step], forest, key, kl_weights[step])
        if step % 1000 == 0:
            log.info("Step %d of %d: the loss is %.3f.", step, batches.steps, value)
    return Trained(codec, model, params)


def score(splits: Splits, trained: Trained, folder: Path) -> dict[str, Any]:
    """Score greedy reconstruction from the mean code, and for a variational model also its prior."""
    codec, model, params = trained
    unseen = splits.dev + splits.test
    forest = codec.pack_trees(unseen)
    encode: Callable[..., Any] = jax.jit(partial(model.apply, method="encode"))
    codes, _ = encode(params, forest)
    found = _search(trained, drnn.greedy_trees, codes)[0]
    is_exact = np.array([own == tree for own, tree in zip(found, unseen, strict=True)])
    dev, test = np.split(100 * is_exact, [len(splits.dev)])
    sizes = np.array([len(tree) for tree in splits.test])
    scores: dict[str, Any] = {"dev": dev.mean(), "exact": test.mean(), "largest": test[sizes == sizes.max()].mean()}
    if not model.latent:
        return scores

    terms: Any = jax.jit(model.apply)(params, forest, jax.random.key(0))
    log_probability, divergence = (float(np.mean(own[len(splits.dev) :])) for own in jax.device_get(terms))
    scores |= {"reconstruction loss": -log_probability, "kl": divergence}
    grammar = drnn.Grammar.compile(drnn.Automaton.from_arities(ARITIES), codec.labels)
    prior = jax.random.normal(jax.random.key(1), (len(splits.test), model.latent))
    seen = set(splits.train)
    for name, rules in ("free", None), ("grammar", grammar):
        trees, is_cut = _search(trained, partial(drnn.sample_trees, key=jax.random.key(2), grammar=rules), prior)
        valid = [tree for tree in trees if is_well_formed(tree)]
        counts = {"valid": len(valid), "new": len(set(valid) - seen), "cut": int(is_cut.sum())}
        scores |= {f"{name} {kind}": 100 * count / len(trees) for kind, count in counts.items()}

    # The ends of the path are the first two test expressions that are small enough to draw.
    ends = sorted(range(len(splits.dev), len(unseen)), key=lambda index: abs(len(unseen[index]) - _PATH_NODES))[:2]
    first, second = np.asarray(codes)[ends]
    path = np.linspace(first, second, _PATH_POINTS)
    between = _search(trained, partial(drnn.greedy_trees, grammar=grammar), path)[0]
    captions = ["first tree", *(f"{share:.1f}" for share in np.linspace(0, 1, _PATH_POINTS)), "second tree"]
    picture = side_by_side([unseen[ends[0]], *between, unseen[ends[1]]], captions)
    (folder / "interpolation.svg").write_text(picture, "utf-8")
    return scores | {"interpolation": picture}


def _search(trained: Trained, search: Callable[..., Any], codes: Any) -> tuple[list[drnn.Tree | None], np.ndarray]:
    """Return a tree for each code, and whether the node limit cut it."""
    codec, model, params = trained
    found = jax.jit(lambda params, codes: search(model.stepper(params, codes), max_nodes=_NODE_LIMIT))(params, codes)
    return codec.unpack(found.forest), np.asarray(found.cut)


def side_by_side(trees: Sequence[drnn.Tree | None], captions: Sequence[str]) -> str:
    """Return an SVG picture of some trees in one row."""
    panels = [drnn.draw_svg([tree], [caption]) for tree, caption in zip(trees, captions, strict=True)]
    widths, heights = ([int(re.findall(rf'{name}="(\d+)"', own)[0]) for own in panels] for name in ("width", "height"))
    lefts = accumulate(widths, initial=0)
    body = "".join(f'<g transform="translate({left})">{own}</g>\n' for own, left in zip(panels, lefts, strict=False))
    size = f'width="{sum(widths)}" height="{max(heights)}" viewBox="0 0 {sum(widths)} {max(heights)}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size}><rect width="100%" height="100%" fill="#fff"/>\n{body}</svg>\n'
    )


def report(results: Results) -> str:
    """Return the tables of reconstruction and of samples, and the first seed's interpolation."""
    cell = partial(results.cell, "expressions")
    columns = {"dev": "dev", "exact": "test", "largest": "test, the largest", "minutes": "minutes to train"}
    rows = [
        [system, *(cell(system, score) for score in columns), results.seeds("expressions", system)]
        for system in results.systems("expressions")
    ]
    parts = [
        "# Autoencoders",
        f"The percentage of unseen expressions of up to {MAX_NODES} nodes that greedy search reconstructs exactly, "
        "with no grammar: the mean and standard deviation over seeds. Minutes are by the clock, with compiling.",
        table(["", *columns.values(), "seeds"], rows),
    ]
    pictures = results.values("expressions", "variational", "interpolation")
    if pictures:
        if results.folder:
            (results.folder / "interpolation.svg").write_text(pictures[0], "utf-8")
        searches = {"free": "without a grammar", "grammar": "with the grammar"}
        rows = [
            [title, *(cell("variational", f"{name} {kind}") for kind in ("valid", "new", "cut"))]
            for name, title in searches.items()
        ]
        parts += [
            "## The variational autoencoder",
            f"For a test expression, the KL term is {cell('variational', 'kl')} nats, and the reconstruction loss is "
            f"{cell('variational', 'reconstruction loss')}. These are percentages of samples from the prior:",
            table(["", "valid", "valid, distinct and not in the training data", f"cut at {_NODE_LIMIT} nodes"], rows),
            "Greedy search with the grammar, along the line between the codes of two test expressions:",
            "![An interpolation](interpolation.svg)",
        ]
    return "\n\n".join(parts)


if __name__ == "__main__":
    launch(main, "autoencoder")
