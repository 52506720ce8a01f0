# The defaults and the games' presets are this method's, but for these.
cmg-s: {lr: 1.0e-2}
cmg-h: {lr: 1.0e-2}
