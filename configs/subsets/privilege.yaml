# PriViLege beside class means on the frozen ViT, at a size that two CPU cores finish within an hour.
benchmark: cifar100
base: 60
ways: 5
shots: 5
train_per_class: 10
test_per_class: 10
evaluate: ends
sweep:
  row:
    means: {method: means}
    no-losses: {method: privilege, block_rate_share: 1, batch_size: 16, alpha: 0, beta: 0}
    privilege: {method: privilege, block_rate_share: 1, batch_size: 16}
