"""LIPO, with this project's improvements and as published."""
