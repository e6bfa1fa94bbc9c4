"""Pretrained image and text encoders, all built on one transformer."""
