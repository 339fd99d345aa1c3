import sys

import jax.numpy as jnp
import pytest
from jaxtyping import TypeCheckError

from drnn_jax import permutation_log_softmax


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="jaxtyping's import hook does not work there")
def test_the_suite_checks_the_shapes_in_signatures():
    with pytest.raises(TypeCheckError):
        permutation_log_softmax(jnp.zeros((2, 3)), jnp.ones((2, 1), bool))
