# The benchmark of the ablations.
extends: privilege.yaml
benchmark: cub200-official
base: 100
ways: 10
