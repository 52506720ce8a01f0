"""Cooperative environments, batched and compiled. Imports neither torch nor Ray.

The names in `__init__.pyi` are imported on first use, so that a command can reject an invalid setting without
waiting for Gymnasium or PettingZoo.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
