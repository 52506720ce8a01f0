"""Each method's settings: `fixed` ones, defaults for `any` game, and those tuned for a built-in game."""
