"""Kernels and bytes in the text of a program that XLA has compiled for a GPU.

Each kernel is taken to read its inputs and write its outputs once, or only the slices that it touches. Caches are
ignored, and an inner loop of unknown length counts once. So these are counts for comparing programs, and not times.
"""

import dataclasses
import math
import re
from typing import NamedTuple

#: These only name buffers, and launch nothing.
BOOKKEEPING = [
    "add-dependency",
    "after-all",
    "bitcast",
    "constant",
    "get-tuple-element",
    "opt-barrier",
    "parameter",
    "tuple",
]
#: Within a fusion, a slice of the result of one of these needs only that slice of its inputs.
POINTWISE = ["add", "bitcast", "convert", "divide", "multiply", "reshape", "sqrt", "subtract"]
SLICES = ["dynamic-slice", "gather", "slice"]


class Count(NamedTuple):
    """Kernel launches, and the bytes that they move to and from the device's memory."""

    kernels: int = 0
    bytes: int = 0


def _total(counts: list[Count], times: int = 1) -> Count:
    return Count(*(times * sum(column) for column in zip(*counts, strict=True)))


@dataclasses.dataclass(frozen=True)
class Operation:
    """A line `%name = type opcode(arguments), attributes`, with the bytes of each array in its type."""

    opcode: str
    arrays: tuple[int, ...]
    arguments: str
    attributes: str

    @property
    def size(self) -> int:
        return sum(self.arrays)

    @property
    def inputs(self) -> list[str]:
        return re.findall(r"%[^\s,]+", self.arguments)

    @property
    def callee(self) -> str:
        return re.findall(r"(?:body|calls|to_apply)=(%[^\s,]+)", self.attributes)[0]

    @property
    def length(self) -> int | None:
        """Of a loop, if the compiler knows it."""
        lengths = re.findall(r'"known_trip_count":\W+n\W+(\d+)', self.attributes)
        return int(lengths[0]) if lengths else None


def _operation(text: str) -> Operation:
    call = re.search(r" ([a-z][a-z\d-]*)\(([^)]*)\)", text)
    arrays = [
        max(int(bits or 8) // 8, 1) * math.prod(map(int, re.findall(r"\d+", shape)))
        for bits, shape in re.findall(r"\b(?:pred|(?:bf|[cfsu])(\d+))\[(.*?)\]", text[: call.start()])
    ]
    return Operation(call[1], tuple(arrays), call[2], text[call.end() :])


class Program:
    """The computations of `compiled.as_text()`, each a dict of its operations by name."""

    def __init__(self, text: str) -> None:
        self._computations: dict[str, dict[str, Operation]] = {}
        for line in text.splitlines():
            if header := re.match(r"(ENTRY )?(%\S+) .*\{$", line):
                current = self._computations.setdefault("ENTRY" if header[1] else header[2], {})
            elif assignment := re.match(r"\s+(?:ROOT )?(%\S+) = (.*)", line):
                current[assignment[1]] = _operation(assignment[2])

    def _fusion_bytes(self, fusion: Operation) -> int:
        body = self._computations[fusion.callee]
        *_, root = body.values()
        # For each value, the parameters that it has passed on point by point; and what is read of each parameter.
        sources: dict[str, set[str]] = {}
        reads: dict[str, float] = {}
        for name, operation in body.items():
            origins = set().union(*(sources.get(argument, ()) for argument in operation.inputs))
            if operation.opcode == "parameter":
                sources[name] = {name}
            elif operation.opcode in POINTWISE and operation is not root:
                sources[name] = origins
            else:
                for origin in origins:
                    reads[origin] = reads.get(origin, 0) + (
                        operation.size if operation.opcode in SLICES else math.inf
                    )
        read = sum(min(body[name].size, amount) for name, amount in reads.items())
        # An update in place touches only its slice.
        return int(
            max(read - fusion.size, 0) if root.opcode == "dynamic-update-slice" else read + fusion.size
        )

    def _count(self, operation: Operation, beside: dict[str, Operation]) -> Count:
        opcode, inputs = operation.opcode, [beside[name].size for name in operation.inputs]
        if opcode in BOOKKEEPING or opcode.endswith("-done"):
            return Count()
        if opcode in ("call", "while"):
            return _total([self.whole(operation.callee)], operation.length or 1)
        if opcode == "conditional":  # its cheapest branch, since the others are for rare steps
            named = re.findall(r"(?:true|false|branch)_computations?=(\{.*?\}|\S+)", operation.attributes)
            branches = re.findall(r"%[^\s,}]+", " ".join(named))
            return min(map(self.whole, branches), key=lambda count: count.bytes)
        if opcode == "fusion":
            return Count(1, self._fusion_bytes(operation))
        if opcode.endswith("-start"):
            return Count(1, 2 * min(inputs, default=0))
        # cuBLAS and cuDNN return their workspace after the result.
        has_workspace = opcode == "custom-call" and re.search(r'target="__cu(blas|dnn)', operation.attributes)
        return Count(1, sum(inputs) + (operation.arrays[0] if has_workspace else operation.size))

    def whole(self, computation: str = "ENTRY") -> Count:
        """One run of a computation; by default of the whole program."""
        operations = self._computations[computation]
        return _total([self._count(operation, operations) for operation in operations.values()])

    def step(self, computation: str = "ENTRY") -> Count:
        """One training step of a whole wave: the body of the largest loop whose length is given at run time."""
        found = [Count()]
        for operation in self._computations[computation].values():
            if operation.opcode == "while" and operation.length is None:
                found.append(self.whole(operation.callee))
            elif operation.opcode in ("call", "while"):
                found.append(_total([self.step(operation.callee)], operation.length or 1))
        return max(found)
