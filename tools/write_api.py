"""Write docs/api.md from the docstrings: python -m tools.write_api"""

import inspect
import re
from pathlib import Path

import keras_rcnn_tx as krt

PAGE = Path(__file__).parents[1] / "docs/api.md"
MODULES = (
    "models",
    "layers",
    "ops",
    "data",
    "training",
    "evaluation",
    "pretrained",
    "plots",
    "devices",
    "runtime",
)
#: These have no entry of their own, so their methods are listed with the class that uses them.
MIXINS = ("Fitting", "Saving", "Instances", "Detecting", "Translating")
#: Keras calls these, and users do not.
HOOKS = re.compile(
    r"_|build$|compute_(mask|output|metrics)|(get|from)_.*(config|result)|on_|.*_step$|compile_"
)


def heading(name, function):
    parameters = [
        parameter.replace(
            annotation=parameter.empty, kind=max(parameter.kind, parameter.POSITIONAL_OR_KEYWORD)
        )
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return name + re.sub(
        r"<\S+ \w+ (\w+)>|<function (\S+) at \w+>", "...", str(inspect.Signature(parameters))
    )


def text(item):
    prose, marker, example = inspect.cleandoc(item.__doc__ or "").partition(">>> ")
    return prose.strip() + f"\n\n```pycon\n{marker}{example}\n```" * bool(example)


def entry(name, item):
    is_plain = inspect.isfunction(item) or issubclass(item, tuple)
    yield f"### {name}\n\n`{heading(name, item if is_plain else item.__init__)}`\n\n{text(item)}\n"
    owners = [item, *(base for base in getattr(item, "__bases__", ()) if base.__name__ in MIXINS)]
    for method in (name for owner in owners if inspect.isclass(owner) for name in vars(owner)):
        member = getattr(item, method, None)
        if inspect.isroutine(member) and member.__doc__ and not HOOKS.match(method):
            yield f"- `{heading(method, member)}`: {' '.join(member.__doc__.split())}"
    yield ""


def page():
    lines = ["# API reference\n\nWritten from the docstrings by `python -m tools.write_api`.\n"]
    for module in (getattr(krt, name) for name in MODULES):
        lines.append(f"## {module.__name__.replace('keras_rcnn_tx', 'krt')}\n\n{module.__doc__}\n")
        for name, item in inspect.getmembers(module):
            ours = getattr(item, "__module__", "").startswith("keras_rcnn_tx")
            if (
                ours
                and (inspect.isclass(item) or inspect.isfunction(item))
                and name[0] != "_"
                and name != "on_first_use"
            ):
                lines += entry(name, item)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
