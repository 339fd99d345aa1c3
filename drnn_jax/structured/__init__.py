"""JSON values as trees: schemas, their layouts, and spans of raw text."""
