extends: parts/cub.yaml
published: few-shot $size
sweep:
  size:
    vit-small: {encoders: timm/vit_small_patch16_224.augreg_in21k_ft_in1k}
    vit-large: {encoders: timm/vit_large_patch16_224.augreg_in21k_ft_in1k}
