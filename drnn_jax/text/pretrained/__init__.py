"""Pretrained transformers of the BERT family, as sentence encoders.

The libraries of the `pretrained` extra are imported only when they are first needed.
"""
