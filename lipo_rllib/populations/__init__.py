"""Trained members: loading, selecting and using them."""
