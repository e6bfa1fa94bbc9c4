# The few-shot protocol, with the ViT and the preprocessing of the authors' code.
shots: 5
shot_lists: standard
seeds: [1, 2, 3, 4, 5]
settings:
  encoders: timm/vit_base_patch16_224.augreg_in21k_ft_in1k
  resize: crop
  interpolation: bilinear
  pixel_scale: imagenet
