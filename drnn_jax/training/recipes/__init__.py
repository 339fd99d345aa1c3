"""How each model family is trained with the loop."""
