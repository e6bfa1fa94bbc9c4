"""Data sets prepared by tensorflow-datasets, as TFRecord or ArrayRecord files.

The records are read directly, because tfds reads TFRecord only through TensorFlow, which would take the
GPU's memory. TensorFlow is imported only to prepare a data set that is not there yet.
"""

import contextlib
import functools
import struct
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from jaxcil.data.examples import Split, numbered
from jaxcil.data.labels import label_column
from jaxcil.data.splits import Readers
from jaxcil.data.spool import Spool
from jaxcil.errors import JaxcilError, brief

_ID_FEATURES = ("id", "image/filename", "file_name")


def tfds_splits(name: str, column: str | None) -> Readers:
    """Open a data set by the name that `tfds.load` takes. Data sets are kept in TFDS_DATA_DIR."""
    try:
        import tensorflow_datasets as tfds
    except ImportError:
        raise JaxcilError('tfds sources need the tfds extra: run pip install ".[tfds]" in the checkout.') from None
    info = _prepared(tfds, name).info
    features = dict(info.features.items())
    images = [key for key, feature in features.items() if isinstance(feature, tfds.features.Image)]
    labels = [key for key, feature in features.items() if isinstance(feature, tfds.features.ClassLabel)]
    if not labels or ("image" not in images and len(images) != 1):
        raise JaxcilError(f"tfds:{name} is not a set of images with one class each: it has {', '.join(features)}.")
    image, label = "image" if "image" in images else images[0], label_column(labels, labels, column, f"tfds:{name}")
    return {str(split): functools.partial(_read_split, info, split, image, label) for split in info.splits}


def _prepared(tfds: Any, name: str) -> Any:
    try:
        builder = tfds.builder(name)
        if not builder.is_prepared():
            import tensorflow as tf

            tf.config.set_visible_devices([], "GPU")
            builder.download_and_prepare()
    except Exception as error:  # Builders are other people's code and raise anything.
        raise JaxcilError(
            f"tfds:{name} could not be prepared: {brief(error)} "
            "Check the name and the network, or point TFDS_DATA_DIR at a prepared copy."
        ) from None
    return builder


def _read_split(info: Any, split: str, image: str, label: str) -> Split:
    from tensorflow_datasets.proto import tf_example_pb2

    readers = {"tfrecord": _tfrecords, "array_record": _array_records}
    file_format = info.file_format.value if info.file_format else "tfrecord"
    if file_format not in readers:
        raise JaxcilError(f"tfds:{info.name} is stored as {file_format}. Prepare it as tfrecord or array_record.")
    spool, names, examples = Spool(), list(info.features[label].names), []
    id_feature = next((key for key in _ID_FEATURES if key in info.features), None)
    records = [readers[file_format](path) for path in info.splits[split].filepaths]
    count = 0
    for count, record in enumerate((record for shard in records for record in shard), start=1):
        fields = tf_example_pb2.Example.FromString(record).features.feature
        if (value := fields[label].int64_list.value[0]) >= 0:  # Withheld labels are -1.
            ids = fields[id_feature].bytes_list.value if id_feature else []
            name = f"tfds:{info.name}/{split}/{ids[0].decode(errors='replace') if ids else f'{count - 1:09}'}"
            if "label_name" in fields and id_feature:  # CUB numbers its classes, and only their folders name them.
                names[value] = PurePosixPath(name).parent.name
            examples.append(spool.add(name, names[value], fields[image].bytes_list.value[0]))
    if count != info.splits[split].num_examples:
        raise JaxcilError(f"The {split} files in {info.data_dir} are incomplete. Delete them and prepare it again.")
    examples.sort(key=lambda example: example.name)  # tfds shuffles its records, and shot lists count positions.
    return numbered(examples, names, count - len(examples))


def _tfrecords(path: Any) -> Iterator[bytes]:
    """Each record is framed as an 8-byte length, a 4-byte checksum, the data, and another checksum."""
    with path.open("rb") as file:
        while len(header := file.read(12)) == 12:
            (length,) = struct.unpack_from("<Q", header)
            framed = file.read(length + 4)
            if len(framed) == length + 4:
                yield framed[:length]


def _array_records(path: Any) -> Iterator[bytes]:
    from array_record.python.array_record_module import ArrayRecordReader

    with contextlib.closing(ArrayRecordReader(str(path))) as reader:
        yield from (reader.read() for _ in range(reader.num_records()))
