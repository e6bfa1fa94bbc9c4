# VILA on CIFAR-100 in ten tasks, as its authors' code runs it. Published: 91.94 last, 95.09 average.
data: tfds:cifar100
method: vila
tasks: 10
seeds: [1993]
settings:
  preset: authors
  encoders:
    - timm/vit_base_patch16_224.augreg_in21k_ft_in1k
    - timm/vit_base_patch16_clip_224.laion400m_e32
  templates:
    - a photo of a {}.
    - a blurry photo of a {}.
    - a black and white photo of a {}.
    - a low contrast photo of a {}.
    - a high contrast photo of a {}.
    - a bad photo of a {}.
    - a good photo of a {}.
    - a photo of a small {}.
    - a photo of a big {}.
    - a photo of the {}.
    - a blurry photo of the {}.
    - a black and white photo of the {}.
    - a low contrast photo of the {}.
    - a high contrast photo of the {}.
    - a bad photo of the {}.
    - a good photo of the {}.
    - a photo of the small {}.
    - a photo of the big {}.
