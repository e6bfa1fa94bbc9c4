# PriViLege's row of the main table. The ViT was fine-tuned on ImageNet-1k, which holds miniImageNet's images.
extends: [parts/privilege.yaml, parts/three.yaml]
published: few-shot privilege
