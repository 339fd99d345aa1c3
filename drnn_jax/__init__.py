"""Neural networks that write trees and permutations, as pure JAX functions."""
