# The three benchmarks.
extends: protocol.yaml
sweep:
  setting:
    cifar100: {benchmark: cifar100, base: 60, ways: 5, resize: squash, pixel_scale: cifar, augmentation: shift}
    cub200: {benchmark: cub200-official, base: 100, ways: 10}
    mini-imagenet: {benchmark: mini-imagenet, base: 60, ways: 5, resize: squash}
