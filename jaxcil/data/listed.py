"""Reading classes and splits from label tables, and holding them against the class folders."""

from collections.abc import Sequence

from jaxcil.data.columns import Table, label_columns, labels_in, splits_in
from jaxcil.data.examples import class_name
from jaxcil.data.files import absent
from jaxcil.data.folders import Labelled
from jaxcil.data.splits import are_paired, is_plain_split, split_name
from jaxcil.data.tree import File, Folder
from jaxcil.errors import JaxcilError, some


def table_labels(root: Folder, tables: Sequence[Table], column: str | None, images: Sequence[File]) -> Labelled:
    """List the rows by split, in the order of class folders. Unlisted `images` in a split are unlabelled."""
    main = max(tables, key=lambda table: (column in table.columns, bool(table.customary), len(table.columns)))
    names = label_columns(main, column)
    splits = _Splits(root, [*images, *(found[0] for table in tables for found in table.matches if found)])
    rows: dict[str, dict[File, tuple[str, Table]]] = {}
    for table in tables:
        own = names
        if not set(names) <= table.columns.keys():  # A test split's table may leave its labels out.
            has_own = table.customary or (len(names) > 1 and table.columns.keys() & set(names))
            own = label_columns(table, None) if column is None and has_own else []
        labels = labels_in(table, own, chosen=column is not None) if own else [""] * len(table.cells)
        named = splits.of_table(table.file)
        for cell, found, label, split in zip(table.cells, table.matches, labels, splits_in(table), strict=True):
            if len(found) > 1 and label:
                raise JaxcilError(
                    f"{cell} in {table.file.path} could be {some([image.path for image in found], 2)}. "
                    "Write its whole path."
                )
            image = (
                found[0] if found else absent(cell or "An image", f"{table.file.path} lists it, but it is not there")
            )
            group = rows.setdefault(splits.spelled(split or named or splits.of_image(image)), {})
            earlier, source = group.get(image, ("", table))
            if earlier and label and earlier != label:
                where = " and ".join(dict.fromkeys([source.file.path, table.file.path]))
                raise JaxcilError(
                    f"{image.path} is both {earlier!r} and {label!r} in {where}. "
                    "Give each image one label, or give one table as the source."
                )
            if label or not earlier:
                group[image] = label, table
    listed = {image for group in rows.values() for image in group}
    for image in images:
        if image not in listed and (split := splits.of_image(image)):
            rows.setdefault(splits.spelled(split), {})[image] = "", main
    return {
        split: sorted(((image, label) for image, (label, _) in group.items()), key=_place)
        for split, group in rows.items()
    }


def require_agreement(folders: Labelled, listed: Labelled, tables: Sequence[Table]) -> None:
    """Refuse tables that group the images otherwise than the class folders do. They may number the classes."""
    classes = {image: class_name(label) for group in folders.values() for image, label in group if label}
    names = set(classes.values())
    meanings: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for image, label in (row for group in listed.values() for row in group):
        if (label := class_name(label)) and (folder := classes.get(image)):
            expected = label if label in names else meanings.setdefault(label, folder)
            if expected != folder or spellings.setdefault(folder, label) != label:
                paths = some([table.file.path for table in tables])
                raise JaxcilError(
                    f"The class folders disagree with {paths}, where {image.path} is {label!r}. "
                    "To go by a table, give it as the source. To go by the folders, move it out."
                )


def _place(row: tuple[File, str]) -> tuple[str, list[str]]:
    return class_name(row[1]), row[0].path.split("/")


class _Splits:
    """The splits that the paths of tables and images name."""

    def __init__(self, root: Folder, images: Sequence[File]) -> None:
        self._root = root
        self._spellings: dict[object, str] = {}
        folders = {name for image in images for name in self._folders(image)}
        named = {name for name in folders if split_name(name)}
        # A lone `train` or `test_tube` among other folders is a class.
        self._names = {name for name in named if any(are_paired([name, other]) for other in named)}
        if not self._names and named == folders:
            self._names = set(filter(is_plain_split, named))

    def of_table(self, table: File) -> str:
        return next(filter(split_name, [table.stem, *reversed(self._folders(table))]), "")

    def of_image(self, image: File) -> str:
        return next((name for name in self._folders(image) if name in self._names), "")

    def spelled(self, name: str) -> str:
        """Give one spelling for `train.csv` and `train_images`."""
        return self._spellings.setdefault(split_name(name) or name, name)

    def _folders(self, file: File) -> list[str]:
        return self._root.relative(file).split("/")[:-1]
