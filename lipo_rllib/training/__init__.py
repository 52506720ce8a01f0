"""The training loop and the parts that methods are composed of. Imports no Ray."""
