"""Figures 2 to 4 of the DRNN paper, from the records of `train.synthetic`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import drnn_jax as drnn
from train.results import Results

TITLES = {"paper": "the paper's preset", "default": "default"}
COLOURS = {"node": "C0", "edge": "C1"}
FEWEST = 3  # test trees of a shape, below which its precision is not drawn


def curves(
    results: Results, name: str, models: Sequence[str], sizes: Sequence[int], published: Sequence[float] | None
) -> None:
    """Figure 3, left: F1 against the number of training trees, with the standard deviation over seeds."""
    with results.plot(f"{name}-curves", columns=len(models), size=(4.8, 4)) as (panels,):
        for axes, model in zip(panels, models, strict=True):
            axes.sharey(panels[0])  # before drawing, so that every panel's curves set the limits
            done = [size for size in sizes if results.seeds(name, f"{model} {size}")]
            for index, (kind, colour) in enumerate(COLOURS.items()):
                values = [results.values(name, f"{model} {size}", f"released {kind}_f1") for size in done]
                deviations = [np.std(own, ddof=len(own) > 1) for own in values]
                axes.errorbar(done, list(map(np.mean, values)), deviations, fmt="o-", color=colour, label=kind)
                if published:
                    axes.plot(4000, published[index], "*", color=colour, markersize=11, label=f"{kind}, published")
            for system, title, style in (("pcfg", "PCFG", "--"), ("flat", "flat tree", ":")):
                for value in results.values(name, f"{system} {sizes[-1]}", "released edge_f1"):
                    axes.axhline(value, color="grey", linestyle=style, label=f"edge, {title}")
            axes.set(title=TITLES[model], xlabel="training trees", ylabel="F1, by the authors' scorer")
        labelled = panels[0].get_legend_handles_labels()
        panels[0].figure.legend(*labelled, loc="outside lower center", fontsize="small", ncols=3)


def precision(results: Results, name: str, models: Sequence[str], size: int, shapes: Sequence[str]) -> None:
    """Figure 3, right, and figure 4: precision by the gold tree's size, depth and width, as means over seeds."""
    with results.plot(f"{name}-precision", len(models), len(shapes), size=(4, 2.8)) as grid:
        for panels, model in zip(grid, models, strict=True):
            for axes, shape in zip(panels, shapes, strict=True):
                seeds = results.values(name, f"{model} {size}", f"precision by {shape}")
                groups = [group for group in zip(*seeds, strict=True) if group[0]["trees"] >= FEWEST]
                for offset, (kind, colour) in zip((-0.2, 0.2), COLOURS.items(), strict=True):
                    heights = [np.mean([row[kind] for row in group]) for group in groups]
                    axes.bar([group[0][shape] + offset for group in groups], heights, 0.4, color=colour, label=kind)
                axes.set(xlabel=f"tree {shape}", ylim=(0, 100))
                axes.locator_params("x", integer=True)
            panels[0].set(ylabel=f"precision, {TITLES[model]}")
        grid[0][0].figure.legend(*grid[0][0].get_legend_handles_labels(), loc="outside upper center", ncols=2)


def trees(results: Results, name: str, model: str, sizes: Sequence[int]) -> None:
    """Figure 2: what the first seed makes of the same strings as its training data grows."""
    by_size = {size: results.values(name, f"{model} {size}", "examples") for size in sizes}
    found = {size: seeds[0] for size, seeds in by_size.items() if seeds}
    columns = {f"N = {size}": [predicted for _, predicted in pairs] for size, pairs in found.items()}
    columns["gold"] = [gold for gold, _ in found[sizes[-1]]]
    with results.plot(f"{name}-trees-{model}", max(len(columns["gold"]), 1), len(columns), size=(2.6, 2)) as grid:
        grid[0][0].figure.suptitle(TITLES[model])
        for panels, (title, texts) in zip(grid.T, columns.items(), strict=True):
            panels[0].set_title(title)
            for axes, text in zip(panels, texts, strict=False):
                _draw(axes, drnn.parse_tree(text))


def _draw(axes: Any, tree: drnn.Tree) -> None:
    children = tree.children()
    depths = tree.depths()
    places = [0.0] * len(tree)
    leaves = 0
    for node, entering in tree.walk():
        if not entering:
            family = [places[child] for child in children[node]]
            places[node], leaves = (sum(family) / len(family), leaves) if family else (leaves, leaves + 1)
    for node, (label, parent) in enumerate(zip(tree.labels, tree.parents, strict=True)):
        if node:
            axes.plot([places[parent], places[node]], [depths[parent], depths[node]], color="grey")
        box = {"boxstyle": "round", "facecolor": "#dbeafe", "edgecolor": "none"}
        axes.text(places[node], depths[node], label, ha="center", va="center", bbox=box)
    axes.set(xlim=(-0.7, leaves - 0.3), ylim=(max(*depths, 2) + 0.4, -0.4))
    axes.set_axis_off()
