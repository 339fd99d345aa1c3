"""How each model family is trained. Start at `train_parser`, `train_json` or `train_reorderer`.

The first two choose their `tree_settings` and share `fit_parser`. All three end in `run`, which calls the loop.
"""
