"""Trees as Python objects and as arrays, with their metrics and drawings."""
