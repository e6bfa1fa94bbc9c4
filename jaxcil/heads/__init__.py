"""Features in, scores out. Nothing here knows about images."""
