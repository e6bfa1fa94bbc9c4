# The ViT and its preprocessing, which every method in the VILA paper shares.
benchmark_templates: true
settings:
  encoders: timm/vit_base_patch16_224.augreg_in21k_ft_in1k
  resize: crop
  pixel_scale: unit
