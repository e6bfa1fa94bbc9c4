# A ViT-B with random weights. The paper does not say how it trains one.
# Published: 50.37 base, 30.83 last, 39.05 average.
extends: parts/cifar.yaml
settings:
  encoders: untrained:timm/vit_base_patch16_224.augreg_in21k_ft_in1k
