"""One script for each experiment, written against the public API."""
