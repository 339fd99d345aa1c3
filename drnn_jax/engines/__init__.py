"""What runs a search: numbered tokens in, arrays of nodes out. `interface.py` is the contract."""
