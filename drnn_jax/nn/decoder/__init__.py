"""The doubly recurrent decoder (DRNN)."""
