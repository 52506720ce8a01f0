"""Adapts `Trainer` to RLlib and Tune: its config, Ray actors, callbacks, checkpoints and RLModules."""
