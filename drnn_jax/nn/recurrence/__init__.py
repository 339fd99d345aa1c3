"""Recurrent cells, and the scans that run them over chains and trees."""
