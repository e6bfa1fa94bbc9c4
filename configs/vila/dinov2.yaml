# DINOv2 in place of CLIP. It has no text tower, so there is no rescoring.
extends: [parts/vila.yaml, parts/twelve.yaml]
published: vila dinov2
settings:
  encoders: [timm/vit_base_patch16_224.augreg_in21k_ft_in1k, facebook/dinov2-base]
