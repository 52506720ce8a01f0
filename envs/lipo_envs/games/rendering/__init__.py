"""Renderers of the built-in environments."""
