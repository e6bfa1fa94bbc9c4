"""Labelled images from folders, archives, tables, Parquet files, tensorflow-datasets or memory, decoded when needed."""

from jaxcil.data.examples import Dataset, Example
from jaxcil.data.given import from_memory
from jaxcil.data.sources import open_source

__all__ = ["Dataset", "Example", "from_memory", "open_source"]
