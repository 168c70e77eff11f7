"""Labels that are the names of the files' folders."""

from fullpass.job_init.file_sets import FilesBySplit, all_files, parts_below_root, split_named
from fullpass_common.errors import JobError
from fullpass_common.files import storage


def class_folders(splits: FilesBySplit, labels: list[str]) -> tuple[FilesBySplit, str] | None:
    """The files that lie in a folder of a class, and the pattern that gives the nearest such folders these names."""
    root, parts = parts_below_root(all_files(splits))

    def is_split(name: str) -> bool:
        return len(splits) > 1 and split_named(name) is not None

    def has_class(path: str) -> bool:
        folders = parts[path][:-1]
        return len(folders) > any(map(is_split, folders))

    splits = {split: [file for file in files if has_class(file.path)] for split, files in splits.items()}
    upwards = [parts[file.path][-2::-1] for file in splits["train"]]
    levels = [level for level, names in enumerate(zip(*upwards, strict=False)) if len(set(names)) > 1][: len(labels)]
    if len(levels) < len(labels) and (not levels or len(set(map(len, upwards))) == 1):
        return None
    if len(labels) > 1 and len(set(map(len, upwards))) > 1:
        cause = "its files lie at several depths, so only the nearest folder is a label of each"
        raise JobError(f"{storage.shown(root)}: {cause}. Give --predict one name, or list the files in a table.")
    names = dict(zip(levels, reversed(labels), strict=True))
    steps = [f"{{{names[level]}}}" if level in names else "*" for level in range(levels[-1], -1, -1)]
    # A test set without labels may have a folder too, but none of a class.
    classes = {folders[levels[0]] for folders in upwards}
    splits = {
        split: files for split, files in splits.items() if any(classes.intersection(parts[f.path]) for f in files)
    }
    return splits, "/".join([*steps, "*"])
