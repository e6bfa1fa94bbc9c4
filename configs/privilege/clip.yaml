# The authors never released this variant, so the network is our own design.
# Published for theirs: 84.25 base, 78.35 last, 77.16 average.
extends: parts/cifar.yaml
settings:
  encoders: laion/CLIP-ViT-B-16-laion2B-s34B-b88K
  pixel_scale: checkpoint
  learning_rate: 5e-5
  epochs: 1
  incremental_epochs: 1
