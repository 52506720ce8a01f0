"""Stacked networks, policies and action distributions."""
