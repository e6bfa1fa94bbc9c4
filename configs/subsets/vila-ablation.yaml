# VILA's ablation at a size that two CPU cores finish within an hour, with jaxcil's default weights and settings.
extends: ../vila/parts/switches.yaml
benchmark: cifar100
method: vila
tasks: 10
train_per_class: 50
test_per_class: 20
settings: {epochs: 3}
