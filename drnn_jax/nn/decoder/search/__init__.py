"""Greedy, sampled and beam search over trees."""
