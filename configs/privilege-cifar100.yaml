# PriViLege on CIFAR-100, as its authors' code runs it. Published: 90.88 base, 86.06 last, 88.08 average.
# Pass --data: the standard shots need the images in their original order, as in Parquet made from the original files.
method: privilege
base: 60
ways: 5
shots: 5
shot_lists: cifar100
seeds: [1, 2, 3, 4, 5]
settings:
  preset: authors
  encoders: timm/vit_base_patch16_224.augreg_in21k_ft_in1k
  resize: squash
  augmentation: shift
  pixel_scale: cifar
