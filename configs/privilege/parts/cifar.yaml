# The benchmark of the variants.
extends: privilege.yaml
benchmark: cifar100
base: 60
ways: 5
settings: {resize: squash, augmentation: shift, pixel_scale: cifar}
