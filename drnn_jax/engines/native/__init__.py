"""The native engine: greedy and beam search on a CPU, in C++. It imports no JAX."""
