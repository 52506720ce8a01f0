"""Heuristic partners for `overcooked-ai` and `foraging`. Each has the interface of a custom policy."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
