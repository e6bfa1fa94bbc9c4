# The published figures for low ranks look like failed training, so do not expect to match them.
extends: parts/one-branch.yaml
benchmark: cifar100
tasks: 20
published: lora $rank
settings: {tuning: lora}
sweep:
  rank: [4, 8, 16, 32, 64]
