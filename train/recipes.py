"""Read if-this-then-that recipes as the DRNN paper's trees: root, channels, functions, arguments, words."""

import ast
import csv
import json
import logging
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import drnn_jax as drnn
from train.fetch import locate, read_lines

log = logging.getLogger("train")

Pairs = list[tuple[list[str], drnn.Tree]]
Branch = tuple[str, str, Sequence[tuple[str, str]]]  # a channel, a function, and its arguments' names and values

LONGEST = 32  # words of a description that are read
SPLITS = ("train", "dev", "test")
JUDGEMENTS = ("ifttt_public.tsv", "turk_public.tsv")
ALL = "all test recipes"
INTELLIGIBLE = "English and intelligible"
AGREED = "3+ judges agree with gold"


@dataclass(frozen=True)
class Corpus:
    """Descriptions with their recipes."""

    train: Pairs
    dev: Pairs
    test: Pairs
    subsets: dict[str, list[int]]  # places in `test`


def recipe(trigger: Branch, action: Branch) -> drnn.Tree:
    """A recipe's tree. A channel's label holds its role, since the paper's model cannot tell like siblings apart."""
    branches = []
    for role, (channel, function, arguments) in (("if", trigger), ("then", action)):
        below = (drnn.Tree.node(name, *value.split()) for name, value in arguments)
        branches.append(drnn.Tree.node(f"{role}:{channel}", drnn.Tree.node(function, *below)))
    return drnn.Tree.node("recipe", *branches)


def tokenize(text: str) -> list[str]:
    return re.findall(r"\w+|[^\w\s]", text.lower())[:LONGEST]


def read_half(data: Path | None) -> Corpus:
    """The public copy of about half of IFTTT, which has no arguments."""
    splits = []
    plain = cache(recipe)  # most recipes occur many times
    for split in ("train", "val", "test_v2"):
        source, target = (locate(data, f"ifttt/{side}_{split}.txt") for side in ("src", "target"))
        titles = read_lines(source)
        pairs = Pairs()
        rows = read_lines(target)
        if len(titles) != len(rows):
            raise drnn.InputError(f"there are {len(rows)} lines for {len(titles)} titles. Give one for each.", target)
        for number, (title, row) in enumerate(zip(titles, map(str.split, rows), strict=True), 1):
            if len(row) != 4:
                raise drnn.InputError("the line needs four labels: each channel, then its function.", target, number)
            pairs.append((tokenize(title), plain((row[0], row[1], ()), (row[2], row[3], ()))))
        splits.append(pairs)
    # The test titles are this table's, in order, but for a few that were dropped.
    path = locate(data, "ifttt/test_clean.csv")
    listed = csv.DictReader(read_lines(path))
    urls = [next((row["url"] for row in listed if row["text"].split() == title.split()), "") for title in titles]
    if not all(urls):
        raise drnn.InputError(f"test title {urls.index('') + 1} is not listed. Get both files from one commit.", path)
    return Corpus(splits[0], splits[1], splits[2], _subsets(urls, *(locate(data, f"ifttt/{f}") for f in JUDGEMENTS)))


def read_full(folder: Path, data: Path | None) -> Corpus:
    """Microsoft's corpus: the crawler's recipe_summaries.tsv, split by the release's lists of addresses."""
    paths = [folder / name for name in ("recipe_summaries.tsv", *(f"{split}.urls" for split in SPLITS))]
    missing = next((path for path in paths if not path.is_file()), None)
    if missing:
        raise drnn.InputError("there is no such file. docs/data.md says how to get the full IFTTT corpus.", missing)
    header, *rows = [line.split("\t") for line in read_lines(paths[0])] or [[]]
    if not {"Url", "Title", "Code"} <= set(header):
        raise drnn.InputError("the first line must name the columns, with Url, Title and Code among them.", paths[0], 1)
    found = {}
    skipped = 0
    for row in (dict(zip(header, cells, strict=False)) for cells in rows if any(cells)):
        try:
            found[row["Url"]] = tokenize(row["Title"]), _from_code(drnn.parse_tree(row["Code"], "ifttt"))
        except (KeyError, IndexError, ValueError):  # a crawl has broken rows, and the paper's authors dropped them too
            skipped += 1
    if skipped:
        log.warning("Skipping %d of the %d rows of %s, which hold no recipe.", skipped, skipped + len(found), paths[0])
    urls = [[url for url in map(str.strip, read_lines(path)) if url in found] for path in paths[1:]]
    if not all(urls):
        raise drnn.InputError("none of these recipes was crawled. Check the Url column.", paths[1 + urls.index([])])
    judgements = (folder / f if (folder / f).is_file() else locate(data, f"ifttt/{f}") for f in JUDGEMENTS)
    train, dev, test = ([found[url] for url in own] for own in urls)
    return Corpus(train, dev, test, _subsets(urls[2], *judgements))


def read_zapier(data: Path | None) -> Corpus:
    """Zapier's public recipes, split 8 : 1 : 1 by title. The input is the description: many titles name the answer."""
    path = locate(data, "zapier/Zapier_test.json")
    splits = defaultdict[int, Pairs](list)
    try:
        for row in json.loads("\n".join(read_lines(path))):
            arguments = sorted(_flatten(ast.literal_eval(row["rule"] or "{}")))
            trigger, action = ((row[f"{s}_channel"], f"{row[f'{s}_channel']}.{row[s]}") for s in ("event", "action"))
            words = tokenize(row["description"])
            if words:
                tenth = zlib.crc32(row["title"].lower().encode(errors="replace")) % 10
                splits[min(tenth, 2)].append((words, recipe((*trigger, ()), (*action, arguments))))
    except (ValueError, KeyError, TypeError, SyntaxError) as error:
        raise drnn.InputError(f"this is not Zapier's list of recipes ({error!r}). Get a new copy.", path) from None
    return Corpus(splits[2], splits[1], splits[0], {ALL: list(range(len(splits[0])))})


def learnable(pairs: Pairs, most_nodes: int, most_labels: int) -> Pairs:
    """Training pairs of bounded cost: each tree's first nodes, with one label for all rare arguments and words."""
    trees = [drnn.Tree(tree.labels[:most_nodes], tree.parents[:most_nodes]) for _, tree in pairs]
    nodes = [list(zip(tree.labels, tree.depths(), strict=True)) for tree in trees]
    counts = Counter(label for own in nodes for label, depth in own if depth > 2)
    kept = {label for label, _ in counts.most_common(most_labels)}
    labels = ([label if depth <= 2 or label in kept else "<rare>" for label, depth in own] for own in nodes)
    return [(words, drnn.Tree(own, tree.parents)) for (words, _), own, tree in zip(pairs, labels, trees, strict=True)]


def _from_code(code: drnn.Tree) -> drnn.Tree:
    children = code.children()
    labels = code.labels
    branches: list[Branch] = []
    for role in ("TRIGGER", "ACTION"):
        (branch,) = (node for node in children[0] if labels[node] == role)
        channel, call = children[branch]
        function, parameters, *_ = children[call]
        arguments = [(labels[node], " ".join(labels[v] for v in children[node])) for node in children[parameters]]
        branches.append((labels[channel], f"{labels[channel]}.{labels[function]}", arguments))
    return recipe(*branches)


def _flatten(rule: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in rule.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", " ".join(map(str, value if isinstance(value, list) else [value]))


def _subsets(urls: Sequence[str], gold_file: Path, crowd_file: Path) -> dict[str, list[int]]:
    gold = _judgements(gold_file)
    crowd = _judgements(crowd_file)
    refusals = ("nonenglish",) * 4, ("unintelligible",) * 4
    subsets: dict[str, Iterable[bool]] = {
        AGREED: (sum(judged in gold[url] for judged in crowd[url]) >= 3 for url in urls),
        INTELLIGIBLE: (bool(crowd[url]) and not any(judged in refusals for judged in crowd[url]) for url in urls),
        ALL: (True for _ in urls),
    }
    places = {name: [index for index, member in enumerate(members) if member] for name, members in subsets.items()}
    return {name: own for name, own in places.items() if own}


def _judgements(path: Path) -> defaultdict[str, list[tuple[str, ...]]]:
    found = defaultdict(list)
    for url, *cells in (line.split("\t") for line in read_lines(path)[1:]):
        found[url].append(tuple(cells[1:]))
    return found
