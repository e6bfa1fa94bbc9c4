# RanPAC and LoRanPAC with as much compute as VILA's two encoders, or more.
extends: parts/inputs.yaml
published: $method $backbone
sweep:
  setting:
    cifar100-20: {benchmark: cifar100, tasks: 20}
    imagenet-r-40: {benchmark: imagenet-r, tasks: 40}
    cub200-20: {benchmark: cub200, tasks: 20}
    ucf101-20: {benchmark: ucf101, tasks: 20}
    aircraft-20: {benchmark: aircraft, tasks: 20}
    cars-20: {benchmark: cars, tasks: 20}
    food101-20: {benchmark: food101, tasks: 20}
    sun397-50: {benchmark: sun397, tasks: 50}
  backbone:
    two-branches: {untuned_branch: true}
    vit-large: {encoders: timm/vit_large_patch16_224.augreg_in21k_ft_in1k}
  method: [ranpac, loranpac]
