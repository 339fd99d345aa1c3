"""Batches as arrays: sentences, and trees as one forest."""
