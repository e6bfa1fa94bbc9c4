"""The same work in PyTorch, written for speed."""

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
