"""PriViLege: Pre-trained Vision and Language Transformers Are Few-Shot Incremental Learners (arXiv 2404.02117)."""

from jaxcil.methods.privilege.method import Privilege

__all__ = ["Privilege"]
