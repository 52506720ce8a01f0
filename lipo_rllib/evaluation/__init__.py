"""Cross-play evaluation and its metrics."""
