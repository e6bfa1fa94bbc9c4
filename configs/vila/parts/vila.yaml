# VILA as its authors' code runs it.
extends: inputs.yaml
method: vila
settings:
  preset: authors
  encoders: [timm/vit_base_patch16_224.augreg_in21k_ft_in1k, timm/vit_base_patch16_clip_224.laion400m_e32]
