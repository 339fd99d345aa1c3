"""Pretrained transformers of the BERT family, as encoders."""
