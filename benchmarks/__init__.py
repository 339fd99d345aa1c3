"""Throughput, beside the same models in PyTorch."""
