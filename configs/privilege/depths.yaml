# How many blocks are tuned, without the two losses.
extends: parts/cub.yaml
published: few-shot $tuned_blocks
settings: {alpha: 0, beta: 0}
sweep:
  tuned_blocks: [0, 2, 5, 7, 10, 12]
