"""Features in, scores out. Nothing here knows about images."""

CLASS_STEP = 128  # Tables with a row per class grow by this many at once, because each new shape compiles.
