"""Teach a decoder by reward alone to write arithmetic expressions whose value is 10.

A grammar makes every sample a valid expression. `node_distributions` scores the samples under that same grammar, so
the policy gradient is unbiased, and its entropy keeps the policy exploring.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
import optax

import drnn_jax as drnn

TARGET = 10
BATCH = 64
MAX_NODES = 7

prototypes = [drnn.parse_tree("(+ 1 (* 2 3))")]
codec = drnn.TreeCodec.fit(prototypes, drnn.TreeConfig.paper(cell="gru", state_size=16, label_size=8))
grammar = drnn.Grammar.compile(drnn.Automaton.from_arities({"+": 2, "*": 2}), codec.labels)
decoder = drnn.DRNN(len(codec.labels), config=codec.config)
start = drnn.Encoding(summary=jnp.ones((BATCH, 16)))
optimizer = optax.adam(0.02)


def value_of(tree, node=0):
    operands = [value_of(tree, child) for child in tree.children()[node]]
    if not operands:
        return int(tree.labels[node])
    return sum(operands) if tree.labels[node] == "+" else math.prod(operands)


@jax.jit
def draw(params, key):
    return drnn.sample_trees(decoder.stepper(params, start), key, max_nodes=MAX_NODES, grammar=grammar).forest


@jax.jit
def update(params, state, forest, reward):
    def loss(params):
        policy = drnn.node_distributions(decoder.stepper(params, start), forest, max_nodes=MAX_NODES, grammar=grammar)
        baseline = (reward.sum() - reward) / (BATCH - 1)  # Leaving a sample out of its own baseline adds no bias.
        return -((reward - baseline) * policy.tree).mean() - 0.01 * policy.entropy().sum() / BATCH

    updates, state = optimizer.update(jax.grad(loss)(params), state)
    return optax.apply_updates(params, updates), state


def main():
    params = jax.jit(decoder.init)(jax.random.key(0), start, codec.pack_trees(prototypes * BATCH))
    state = jax.jit(optimizer.init)(params)
    shares = []
    for key in jax.random.split(jax.random.key(1), 120):
        forest = draw(params, key)
        trees = codec.unpack(forest)
        reward = np.array([value_of(tree) == TARGET for tree in trees], np.float32)
        params, state = update(params, state, forest, reward)
        shares.append(reward.mean())
    print(f"The share of expressions that equal {TARGET} rose from {shares[0]:.0%} to {shares[-1]:.0%}.")
    print(drnn.format_record(trees[reward.argmax()], "brackets"), end="")
    assert np.mean(shares[-10:]) > 0.7


if __name__ == "__main__":
    main()
