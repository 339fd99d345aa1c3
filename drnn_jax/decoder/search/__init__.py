"""The searches for trees. They see a model only through its `Stepper`."""
