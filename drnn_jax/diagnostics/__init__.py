"""Verify and time the library on the devices at hand."""
