"""The encoder of a model whose input is a tree."""

from jaxtyping import Array, Float

from drnn_jax.errors import InputError
from drnn_jax.nn.encoders import recurrent
from drnn_jax.nn.packing.sentences import Sentences
from drnn_jax.nn.recurrence.tree_lstm import TreeLSTM


class Encoder(recurrent.Encoder):
    """A Tree-LSTM gives each node the state of its subtree. The recurrent encoder then reads the nodes depth-first.

    Equal subtrees have equal states, so without that second pass attention could not tell where one of them stands.
    """

    def _further_inputs(self, sentences: Sentences, vectors: Float[Array, "tokens _"]) -> list[Array]:
        if sentences.structure is None:
            raise InputError("the tree encoder reads trees, and these are sentences. Choose another `encoder`.")
        config = self.config
        subtrees = TreeLSTM(config.state_size, autodiff=config.autodiff, tuning=config.tuning, name="subtrees")
        return [subtrees(sentences.structure, vectors), *super()._further_inputs(sentences, vectors)]
