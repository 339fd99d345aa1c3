"""Readers and writers for every file format. Nothing here imports JAX.

Every reader starts from `lines`. `tree_files` turns lines into records, through the module that `notations` names for
each format, or through `tables`. `sentences` reads a model's input, and `alignments` the reordering models' files.
"""
