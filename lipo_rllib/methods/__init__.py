"""The built-in methods, which `config.method_settings` lists by name, and the base of a user's own."""

from lipo_rllib.training.method import Method

__all__ = ["Method"]
