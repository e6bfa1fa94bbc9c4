# Which features are joined: the adapted ViT (A), the frozen ViT (V) and CLIP (C).
extends: parts/vila.yaml
benchmark: imagenet-r
tasks: 20
settings: {cse: false}
sweep:
  branches:
    a: {dual_branch: false}
    a+v: {dual_branch: false, untuned_branch: true}
    a+c: {}
    a+v+c: {untuned_branch: true}
