"""The options of a sentence-to-tree model."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from drnn_jax.data.encoder_names import check_freezing, is_pretrained
from drnn_jax.errors import InputError
from drnn_jax.options import check, option

TopologyName = Literal["bits", "width-token", "tokens", "left-right", "sequence"]

LAST_PLACE = -1e3
"""What a tree's ranking score gains for a flaw that puts it behind every sound tree."""


@dataclass(frozen=True)
class TreeConfig:
    """The model and its loss.

    `TreeConfig()` is our default model, and `TreeConfig.paper()` is the published one. Each field below carries its
    own description, which `drnn tree train --help` also prints. In Python, `cell` and `encoder_cell` may be the
    class of a `flax.linen` cell over vectors, such as `GRUCell`, and `encoder` may be the class of a sentence encoder.

    Example:
        >>> TreeConfig(state_size=64, unordered=["or", "and"]).unordered
        ('and', 'or')
    """

    cell: Literal["lstm", "gru"] = option("lstm", "The ancestral and fraternal cells.")
    encoder_cell: Literal["lstm", "gru"] = option("lstm", "The encoder's cell.")
    bidirectional: bool = option(True, "Read the sentence both ways, each with half of the state.")
    layers: int = option(1, "Cells stacked in each recurrence.", least=1, below=257)
    state_size: int = option(128, "The width of the recurrent states.", least=2)
    word_size: int = option(128, "The width of word vectors.", least=1)
    label_size: int = option(64, "The width of label vectors.", least=1)
    topology: TopologyName = option(
        "bits",
        "How a tree's shape is predicted: by two bits, a bit for depth and a stop token for width, stop tokens for "
        "both, three bits for left and right children (the default for dependency trees), or as a flat sequence.",
    )
    attention: bool = option(True, "Let each node attend to the sentence.")
    copy: bool = option(True, "Let a node copy its label from the sentence, and feed the copied word's state back.")
    lexicon: bool = option(True, "Let the attended words vote for labels directly.")
    label_first: bool = option(True, "Choose the label and then the bits. The paper chooses the bits first.")
    parent_context: bool = option(True, "Let the ancestral cell read the parent's fraternal state.")
    average_children: bool = option(False, "Average the gradients of a node's children, as appendix B.1 does.")
    autodiff: bool = option(False, "Differentiate the recurrence by JAX's own rules: slower, but jvp works.")
    dropout: float = option(0.3, "The share of features dropped in training.", least=0, below=1)
    word_dropout: float = option(0.5, "How often a word seen once becomes unknown in training.", least=0, below=1)
    smoothing: float = option(0.1, "Label smoothing.", least=0, below=1)
    label_weight: float = option(1.0, "The weight of the label loss.", least=0)
    topology_weight: float = option(1.0, "The weight of the topology loss.", least=0)
    coverage: float = option(
        0.4, "In a beam's final ranking, the weight of how well a tree covers its sentence.", least=0
    )
    ensemble: int = option(1, "Train this many models, and use them as one.", least=1)
    unordered: tuple[str, ...] = option((), "Labels whose children come in no particular order, such as: and or.")
    encoder: str = option(
        "recurrent",
        "The encoder: recurrent, a pretrained model on the Hugging Face Hub or in a folder, or tree, which reads a "
        "tree in the place of each sentence.",
    )
    freeze_encoder: bool = option(False, "Do not fine-tune a pretrained encoder. Its output is then computed once.")
    tokenizer: Literal["spaces", "raw", "code"] = option(
        "spaces",
        "Split sentences at spaces, as raw text into words, numbers and marks, or as text about code, which keeps "
        "identifiers and quoted strings whole. JSON models use raw, and format python uses code.",
    )
    word_shapes: bool = option(False, "Read each word in lower case, with its prefix, suffix and pattern of case.")
    spans: bool = option(False, "A label such as @3 is a position in the sentence, and its child ends a span.")
    tagging: float = option(0.0, "For JSON, the weight of a loss that tags each token with its key.", least=0)
    tag_reranking: float = option(0.0, "For JSON, the weight of those tags in a beam's final ranking.", least=0)
    bit_context: bool = option(False, "Let the decoder's cells read a node's bits along with its label.")
    anchors: bool = option(
        False, "Tell each node where in the sentence its parent and previous sibling came from. It helps translation."
    )

    def __post_init__(self) -> None:
        check(self)
        check_freezing(self.encoder, self.freeze_encoder)
        if is_pretrained(self.encoder) and self.ensemble > 1 and not self.freeze_encoder:
            raise InputError(
                "an `ensemble` shares its pretrained encoder, so cannot fine-tune it. Set `freeze_encoder`."
            )
        if (self.tagging or self.tag_reranking) and not self.spans:
            raise InputError("`tagging` and `tag_reranking` are for models that write JSON. Leave them out.")
        if self.spans and not (self.copy and self.topology == "bits"):
            raise InputError("a model that writes JSON needs `copy` and `topology='bits'`. Leave those options out.")
        if self.reads_trees and self.tokenizer != "spaces":
            raise InputError("the tree encoder reads no raw text, so it writes no JSON and takes no `tokenizer`.")
        labels = [self.unordered] if isinstance(self.unordered, str) else self.unordered
        object.__setattr__(self, "unordered", tuple(sorted(set(labels))))
        for name in ("copy", "lexicon", "anchors"):
            if getattr(self, name) and not self.attention:
                raise InputError(f"`{name}` needs attention. Set `{name}=False`, or `attention=True`.")

    @property
    def reads_trees(self) -> bool:
        """Whether the model's input is a tree, and not a sentence."""
        return self.encoder == "tree"

    @classmethod
    def paper(cls, **overrides: Any) -> "TreeConfig":
        """Describe equations 1 to 8 of Alvarez-Melis & Jaakkola (2017), with no attention and no additions.

        Args:
            **overrides: Fields to change.

        Returns:
            The published model's config.

        Example:
            >>> config = TreeConfig.paper(state_size=50)
            >>> config.state_size, config.attention
            (50, False)
        """
        published = cls(
            bidirectional=False,
            state_size=150,
            word_size=150,
            label_size=150,
            attention=False,
            copy=False,
            lexicon=False,
            label_first=False,
            parent_context=False,
            dropout=0.0,
            word_dropout=0.0,
            smoothing=0.0,
            coverage=0.0,
        )
        return replace(published, **overrides)


@dataclass(frozen=True)
class Search:
    """How trees are found. With no options the search is greedy, or for JSON a beam of 5."""

    beam: int = option(1, "The beam's width; 1 is greedy.", least=1)
    n_best: int = option(1, "Give this many of the beam's trees, best first.", least=1)
    rerank: bool | None = option(
        None,
        "Rank the beam's trees by their coverage of the sentence too, or for JSON by their tags. By "
        "default this is done unless a limit or a constraint is given.",
    )
    samples: int = option(0, "Draw this many trees, and keep the likeliest.", least=0, below=100_001)
    temperature: float = option(1.0, "Divides the log-probabilities when sampling.", least=0)
    seed: int = option(0, "Decides the samples.", least=0, below=2**31)
    max_depth: int | None = option(None, "Generate only this many levels of each tree.", least=1)
    max_nodes: int | None = option(None, "Cut trees short at this size; the default suits the training data.", least=1)
    length_reward: float = option(
        0.0, "What a beam adds to a tree's rank for each node below the root.", least=-100, below=100
    )

    def __post_init__(self) -> None:
        check(self)
        if self.samples and self.beam > 1:
            raise InputError("`samples` and `beam` are two different searches. Give one of them.")
        if self.temperature != 1 and not self.samples:
            raise InputError("`temperature` applies only to sampling. Add `samples=1`.")
        if self.length_reward and self.beam == 1:
            raise InputError("`length_reward` applies only to beam search. Add `beam=5`.")
        if self.n_best > self.beam:
            raise InputError(f"`n_best={self.n_best}` needs a beam as wide. Add `beam={self.n_best}`.")
