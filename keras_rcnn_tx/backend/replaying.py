"""Loops on torch, where Keras spends longer on each small op than the op takes.

A loop that XLA can compile makes the same calls in every round. So the first round's calls to torch
are noted, and later rounds make those alone. `torch.compile` would need a C++ compiler, and many
seconds for each shape.

A random draw or a change to Python's own state would happen once only, so code that might do either
is never replayed.
"""

from collections.abc import Callable
from typing import Any

import optree
import torch

#: Python may branch on what these return, so a round that calls one is not like the next.
READERS = {"allclose", "equal", "is_nonzero", "item", "numpy", "tolist"}
READERS |= {"__array__", "__bool__", "__float__", "__index__", "__int__"}


def replayed(body: Callable[..., Any]) -> Callable[..., Any]:
    """Return `body`, a function of tensors whose other inputs stay as they are, for one loop."""
    recordings: dict[Any, _Recording] = {}

    def run(*state: Any) -> Any:
        tensors, structure = optree.tree_flatten(state)  # type: ignore[arg-type, var-annotated]
        key = tuple((tensor.shape, tensor.dtype) for tensor in tensors)
        if key in recordings:
            return recordings[key].replay(tensors) if recordings[key].is_whole else body(*state)
        # One tensor may stand in two places at first, and each place needs a name of its own.
        tensors = [tensor.detach() for tensor in tensors]
        recordings[key] = _Recording(tensors)
        with recordings[key]:
            result = body(*structure.unflatten(tensors))
        recordings[key].note(lambda outputs: outputs, (result,), {}, result)
        return result

    return run


class _Recording(torch.overrides.TorchFunctionMode):
    """The calls that depend on `inputs`. The results of all others are constants of the loop."""

    def __init__(self, inputs: list[Any]) -> None:
        super().__init__()
        self.seen = list(inputs)  # held, so that no id is used twice
        self.slots = {id(tensor): slot for slot, tensor in enumerate(inputs)}
        self.calls: list[tuple[Any, ...]] = []
        self.is_whole = True

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.__name__
        result = func(*args, **kwargs)
        target = kwargs.get("out", args[0] if args else None)
        may_write = name == "__setitem__" or (result is target and torch.is_tensor(target))
        if name == "to" and may_write:  # Keras casts nearly every tensor to what it already is.
            return result
        if name in READERS:
            self.is_whole &= not any(id(x) in self.slots for x in args)
        elif may_write or any(map(torch.is_tensor, optree.tree_leaves(result))):
            may_write_a_constant = may_write and id(target) not in self.slots
            if self.note(func, args, kwargs, result) and may_write_a_constant:
                self.is_whole = False
        return result

    def note(self, func: Any, args: Any, kwargs: Any, result: Any) -> bool:
        """Keep a call if it depends on the inputs, and return whether it does."""
        leaves, structure = optree.tree_flatten((args, kwargs))  # type: ignore[arg-type, var-annotated]
        bounds = (b for x in leaves if isinstance(x, slice) for b in (x.start, x.stop))
        self.is_whole &= not any(id(bound) in self.slots for bound in bounds)
        reads = [(i, self.slots[id(x)]) for i, x in enumerate(leaves) if id(x) in self.slots]
        if reads:
            self.calls.append((func, structure, leaves, reads))
            for value in optree.tree_leaves(result):
                if torch.is_tensor(value):
                    self.slots[id(value)] = len(self.seen)
                self.seen.append(value)
        return bool(reads)

    def replay(self, inputs: list[Any]) -> Any:
        values = list(inputs)
        for func, structure, leaves, reads in self.calls:
            for place, slot in reads:
                leaves[place] = values[slot]
            args, kwargs = structure.unflatten(leaves)
            result = func(*args, **kwargs)
            values += [result] if type(result) is torch.Tensor else optree.tree_leaves(result)
        return result
