"""One of this package's modules as a script of its own, with the definitions that it needs.

So an export resizes, tiles and splits sentences with the very code that the model did.
"""

import ast
import dataclasses
import functools
import importlib
import inspect
import re
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

HEADER = "# Written by keras-rcnn-tx, which replaces it at the next export."
PACKAGE = "keras_rcnn_tx"
#: These serve the `.keras` file alone.
FOR_SAVING = re.compile(r"@register\n|\(Configurable\)")


class Definition(NamedTuple):
    module: str
    source: str


def standalone(script: ModuleType, constants: Mapping[str, Any]) -> str:
    """Return the source of `script` with these `constants`, importing nothing from this package."""
    values = {name: _literal(value) for name, value in constants.items()}
    roots = [(script.__name__, "load"), (script.__name__, "main")]
    roots += [(kind.__module__, kind.__name__) for kind in _kinds(constants)]
    # A method is kept if its name is used, which may bring in further names.
    methods: set[str] = set()
    while True:
        imports, found = _reachable(roots, methods)
        used = {
            node.attr
            for definition in found.values()
            for node in ast.walk(ast.parse(definition.source))
            if isinstance(node, ast.Attribute)
        }
        if used <= methods:
            break
        methods |= used
    own = [
        d.source for name, d in found.items() if d.module == script.__name__ and name not in values
    ]
    parts = [d.source for d in found.values() if d.module != script.__name__]
    settings = "\n".join(f"{name} = {value}" for name, value in values.items())
    head = f'{HEADER}\n"""{script.__doc__}"""\n\n' + "\n".join(sorted(imports))
    ending = 'if __name__ == "__main__":\n    main()\n'
    return "\n\n\n".join([head, *dict.fromkeys(parts), settings, *own, ending])


def _reachable(roots: list[tuple[str, str]], methods: set[str]) -> tuple[set[str], Any]:
    """Return the imports and the definitions that `roots` need, each after those that it uses."""
    imports, seen = set(), set()
    found: dict[str, Definition] = {}

    def visit(module: str, name: str) -> None:
        if (module, name) in seen:
            return
        seen.add((module, name))
        lines, statements = _parsed(module)
        for node in statements:
            if isinstance(node, ast.Import | ast.ImportFrom):
                origin = getattr(node, "module", "")
                for alias in (a for a in node.names if (a.asname or a.name) == name):
                    if origin.startswith(PACKAGE):
                        visit(origin, alias.name)
                    else:
                        imports.add(
                            f"from {origin} " * bool(origin) + f"import {ast.unparse(alias)}"
                        )
            elif name in _defined(node):
                source = _source(node, lines, methods)
                for inner in ast.walk(ast.parse(source)):
                    if isinstance(inner, ast.Name):
                        visit(module, inner.id)
                if found.setdefault(name, Definition(module, source)).module != module:
                    raise RuntimeError(f"Two modules of the script define {name}.")

    for root in roots:
        visit(*root)
    return imports, found


@functools.cache
def _parsed(module: str) -> tuple[list[str], list[ast.stmt]]:
    source = inspect.getsource(importlib.import_module(module))
    return source.splitlines(keepends=True), ast.parse(source).body


def _defined(node: Any) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.TypeAlias):
        return [node.name.id]
    targets = getattr(node, "targets", [node.target] if isinstance(node, ast.AnnAssign) else [])
    return [n.id for target in targets for n in ast.walk(target) if isinstance(n, ast.Name)]


def _source(node: Any, lines: list[str], methods: set[str]) -> str:
    def span(node: Any) -> range:
        return range(
            min(n.lineno for n in (node, *getattr(node, "decorator_list", ()))) - 1, node.end_lineno
        )

    unused = {
        number
        for method in (node.body if isinstance(node, ast.ClassDef) else ())
        if isinstance(method, ast.FunctionDef)
        and method.name not in methods
        and "__" not in method.name
        for number in (*span(method), span(method).stop)
    }
    return FOR_SAVING.sub("", "".join(lines[n] for n in span(node) if n not in unused)).rstrip()


def _kinds(value: Any) -> Iterator[Any]:
    """Yield the classes and the functions that `value` is written with."""
    if isinstance(value, Mapping):
        yield from (kind for item in value.values() for kind in _kinds(item))
    elif dataclasses.is_dataclass(value) or callable(value):
        yield value if hasattr(value, "__name__") else type(value)


def _literal(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{\n" + "".join(f"    {k!r}: {_literal(v)},\n" for k, v in value.items()) + "}"
    if hasattr(value, "__name__"):
        return value.__name__
    if dataclasses.is_dataclass(value):
        fields = (f"{name}={_literal(item)}" for name, item in vars(value).items())
        return f"{type(value).__name__}({', '.join(fields)})"
    return repr(np.asarray(value).tolist() if isinstance(value, np.generic) else value)
