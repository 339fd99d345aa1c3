"""The reordering models of Miceli Barone & Attardi (2015), and their searches."""
