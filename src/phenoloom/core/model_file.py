"""The model file: a NumPy archive of plain arrays and one JSON header. Nothing in it is pickled."""

import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from phenoloom import __version__
from phenoloom.core.errors import InputError

FORMAT_VERSION = 2


def write_model_file(path: str | os.PathLike[str], contents: dict[str, Any]) -> None:
    """Write nested dicts, lists, scalars and arrays. An earlier file is replaced only by a complete one."""
    arrays: dict[str, Any] = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if sparse.issparse(value):
            matrix = sparse.csr_array(value)
            return {"$csr": [matrix.data, matrix.indices, matrix.indptr], "shape": matrix.shape}
        if not isinstance(value, np.ndarray):
            raise InputError(f"a model that holds a {type(value).__name__} cannot be saved")
        name = f"array{len(arrays)}"
        arrays[name] = value
        return {"$array": name}

    header = {"format_version": FORMAT_VERSION, "written_by": __version__, **contents}
    text = json.dumps(header, default=set_aside)
    target = Path(path)
    draft = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        with draft.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, header=np.array(text), **arrays)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read_model_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The contents that `write_model_file` was given."""
    if not Path(path).is_file():
        raise InputError(f"there is no model file at {path}")
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:

            def restore(node: dict[str, Any]) -> Any:
                if "$csr" in node:
                    return sparse.csr_array(tuple(node["$csr"]), shape=tuple(node["shape"]))
                return archive[node["$array"]] if "$array" in node else node

            contents = json.loads(str(archive["header"]), object_hook=restore)
            newer = contents["format_version"] > FORMAT_VERSION
    except (EOFError, KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged, or is not a phenoloom model file ({error})") from error
    if newer:
        raise InputError(
            f"{path} has model format {contents['format_version']}, from a newer phenoloom; "
            f"this one ({__version__}) reads format {FORMAT_VERSION}. Upgrade phenoloom"
        )
    return contents
