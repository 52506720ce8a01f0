"""The batched environment interface, space layout, errors and counter-based random numbers."""
