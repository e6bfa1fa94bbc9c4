# The pilot study: one branch, tuned in different ways.
extends: parts/one-branch.yaml
published: pilot $tuned
sweep:
  setting:
    cifar100-10: {benchmark: cifar100, tasks: 10}
    cifar100-20: {benchmark: cifar100, tasks: 20}
    imagenet-r-10: {benchmark: imagenet-r, tasks: 10}
    imagenet-r-20: {benchmark: imagenet-r, tasks: 20}
  tuned:
    frozen: {epochs: 0}
    prompt: {tuning: prompt}
    lora: {tuning: lora}
    adapter: {tuning: adapter}
    clip-lora: {tuning: lora, encoders: &clip timm/vit_base_patch16_clip_224.laion400m_e32, pixel_scale: checkpoint}
    clip-adapter: {tuning: adapter, encoders: *clip, pixel_scale: checkpoint}
