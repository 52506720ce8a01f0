"""Experiment tracking on Weights & Biases."""
