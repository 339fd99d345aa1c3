"""Grammars of trees: automata over label strings, and the tables with which a search follows them."""
