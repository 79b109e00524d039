"""Arrays, containers and dlong's own dataclasses as bytes, without pickles.

The bytes are a row of .npy files. The first is a tree in JSON, whose leaves number the others.
"""

import io
import json
import sys
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import scipy  # Loads scipy.sparse at its first use.

from dlong.core.account import Account, Message, types_to_json, with_types


def to_bytes(value: Any) -> bytes:
    arrays: list[np.ndarray] = []
    places: dict[int, int] = {}

    def tree(value: Any) -> Any:
        match value:
            case np.ndarray():
                if id(value) not in places:
                    places[id(value)] = len(arrays)
                    arrays.append(value)
                return {"array": places[id(value)]}
            case np.generic():
                return {"scalar": tree(np.asarray(value))}
            case scipy.sparse.csc_array():
                return {"csc": tree(((value.data, value.indices, value.indptr), value.shape))}
            case Account():
                return {"account": value.to_json()}
            case Message():
                return {"message": str(value), "types": types_to_json([value])}
            case None | int() | float() | str():
                return value
            case list():
                return [tree(item) for item in value]
            case dict():
                return {"dict": tree(list(value.items()))}
            case tuple() if type(value) is tuple:
                return {"tuple": tree(list(value))}
        names = value._fields if isinstance(value, tuple) else [f.name for f in fields(value)]  # type: ignore[attr-defined]
        own = {name: tree(getattr(value, name)) for name in names}
        return {"module": type(value).__module__, "class": type(value).__name__, "fields": own}

    stream, text = io.BytesIO(), json.dumps([tree(value), len(arrays)]).encode()
    for array in (np.frombuffer(text, np.uint8), *arrays):
        np.save(stream, array, allow_pickle=False)
    return stream.getvalue()


def from_bytes(content: bytes) -> Any:
    """Raise ValueError if it names a class that is not one of dlong's records as they are now."""
    stream = io.BytesIO(content)
    root, n_arrays = json.loads(np.load(stream).tobytes())
    arrays = [np.load(stream) for _ in range(n_arrays)]

    def value(tree: Any) -> Any:
        match tree:
            case {"array": place}:
                return arrays[place]
            case {"scalar": array}:
                return value(array)[()]
            case {"csc": parts}:
                return scipy.sparse.csc_array(*value(parts))
            case {"account": stored}:
                return Account.from_json(stored)
            case {"message": text, "types": types}:
                return with_types([text], types)[0]
            case {"dict": items}:
                return dict(value(items))
            case {"tuple": items}:
                return tuple(value(items))
            case {"module": module, "class": name, "fields": own}:
                return _record(module, name, {key: value(item) for key, item in own.items()})
            case list():
                return [value(item) for item in tree]
        return tree

    return value(root)


def _record(module: str, name: str, own: dict[str, Any]) -> Any:
    kind: Any = getattr(sys.modules.get(module), name, None)
    is_ours = isinstance(kind, type) and kind.__module__.startswith("dlong.")
    names = [f.name for f in fields(kind)] if is_dataclass(kind) else getattr(kind, "_fields", None)
    if not is_ours or names is None or list(names) != list(own):
        raise ValueError(f"{module}.{name} is not a record of this dlong.")
    return kind(**own)
