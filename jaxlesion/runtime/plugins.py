"""The user's own backbones, methods, losses and Optax rules: loading them, and noticing when they change."""

import ast
import contextlib
import functools
import hashlib
import inspect
import re
import runpy
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxlesion.errors import InputError

_LIBRARIES = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
_USERS_FILES: set[str] = set()


def is_reference(name: object) -> bool:
    """Whether it reads `FILE.py:NAME`."""
    return isinstance(name, str) and bool(re.fullmatch(r".+\.py:\w+", name))


def defined_name(name: str) -> str:
    """Without any `FILE.py:`."""
    return name.rpartition(":")[2]


def short_name(name: str) -> str:
    """A network's name in results, file names and settings.

    >>> short_name("timm/resnet18.a1_in1k"), short_name("ideas/mine.py:attention")
    ('resnet18-a1_in1k', 'mine-attention')
    """
    return re.sub(r"\.py:|[^\w-]+", "-", re.split(r"[/\\]", name)[-1])


def load(reference: str) -> Any:
    """What the file defines under that name. It is run again if it, or a module beside it, has changed."""
    path, name = _parts(reference)
    namespace = _run(path, fingerprint(reference))
    if name not in namespace:
        raise InputError(f"{path} defines no {name}.")
    return namespace[name]


def fingerprint(given: Any) -> str | None:
    """Of the source of a `FILE.py:NAME` or of a function. None for any other value."""
    if is_reference(given):
        path, name = _parts(given)
        source = repr([name, *(file.read_bytes() for file in _sources(path, path.parent, {}))])
    elif callable(given):
        source = _described(given, ())
    else:
        return None
    return hashlib.sha256(source.encode()).hexdigest()[:16]


def for_json(value: Any) -> Any:
    """With functions by name."""
    if isinstance(value, dict):
        return {key: for_json(own) for key, own in value.items()}
    if callable(value):
        return getattr(getattr(value, "func", value), "__name__", type(value).__name__)
    return list(value) if isinstance(value, tuple) else value


def _parts(reference: str) -> tuple[Path, str]:
    file, _, name = reference.rpartition(":")
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"There is no file {file}, for {reference}.")
    return path, name


def _sources(path: Path, root: Path, found: dict[Path, None]) -> dict[Path, None]:
    """The file, and all that it imports from under `root`."""
    found[path] = None
    with contextlib.suppress(SyntaxError, ValueError):  # Running the file reports these.
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
                for alias in node.names:
                    for file in _modules(
                        path.parents[level - 1] if level else root, f"{module}.{alias.name}"
                    ):
                        if file not in found:
                            _sources(file, root, found)
    return found


def _modules(place: Path, name: str) -> Iterator[Path]:
    for part in filter(None, name.split(".")):
        if (place := place / part) == Path(__file__).resolve().parents[1]:
            return
        yield from filter(Path.is_file, (place / "__init__.py", place.parent / f"{part}.py"))


@functools.cache
def _run(path: Path, _: str) -> dict[str, Any]:
    # Also those of the files run earlier, since another folder may have a module of the same name.
    _USERS_FILES.update(map(str, _sources(path, path.parent, {})))
    for name, module in list(sys.modules.items()):
        if name != "__main__" and getattr(module, "__dict__", {}).get("__file__") in _USERS_FILES:
            del sys.modules[name]
            # A package with no `__init__.py` stays, and would still hand it out.
            package, _, own = name.rpartition(".")
            getattr(sys.modules.get(package), "__dict__", {}).pop(own, None)
    # Stored bytecode would hide an edit of the same length within the same second.
    earlier, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, str(path.parent))
    try:
        return runpy.run_path(str(path), run_name=f"jaxlesion_plugin_{path.stem}")
    except Exception as error:  # The file is the user's own program.
        raise InputError(f"{path} could not be run ({type(error).__name__}: {error}).") from error
    finally:
        sys.path.remove(str(path.parent))
        sys.dont_write_bytecode = earlier


def _described(value: Any, within: tuple) -> str:
    """A function's source with all the values that it reads, so that the rest of its file may change."""
    if any(value is outer for outer in within):
        return ""
    inner = functools.partial(_described, within=(*within, value))
    if isinstance(value, functools.partial):
        return inner((value.func, value.args, value.keywords))
    if isinstance(value, dict):
        return inner(sorted(value.items(), key=lambda item: repr(item[0])))
    if isinstance(value, tuple | list | set | frozenset):
        each = list(map(inner, value))
        return repr(each if isinstance(value, tuple | list) else sorted(each))
    if inspect.ismodule(value):
        file = getattr(value, "__file__", None) or _LIBRARIES[0]
        return value.__name__ if file.startswith(_LIBRARIES) else inspect.getsource(value)
    if inspect.isroutine(value) or inspect.isclass(value) or hasattr(value, "__wrapped__"):
        return _described_code(inspect.unwrap(value), inner)
    if hasattr(value, "tolist"):
        return repr(value.tolist())
    return inner((type(value), vars(value))) if hasattr(value, "__dict__") else repr(value)


def _described_code(code: Any, inner: Any) -> str:
    name, read = getattr(code, "__qualname__", type(code).__name__), [getattr(code, "__self__", None)]
    if inspect.isfunction(code):
        read += [inspect.getclosurevars(code).nonlocals, code.__defaults__, code.__kwdefaults__]
    try:
        if inspect.getfile(code).startswith(_LIBRARIES):
            return name + inner(read)
        source = inspect.getsource(code)
    except TypeError, OSError:  # Built in, or typed at a prompt that keeps no source.
        return name + inner([read, getattr(getattr(code, "__code__", None), "co_code", None)])
    known = getattr(code, "__globals__", {})
    return source + inner([read, {word: known[word] for word in re.findall(r"\w+", source) if word in known}])
