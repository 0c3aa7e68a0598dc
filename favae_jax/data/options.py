"""The keys of a config's `data` section that say what to read and how."""

import os
from typing import Annotated, Literal

import pydantic
from pydantic import Field

Location = Annotated[
    str | None, pydantic.BeforeValidator(lambda v: str(v) if isinstance(v, os.PathLike) else v)
]
Name = Annotated[str, Field(coerce_numbers_to_str=True)]
Names = Annotated[
    tuple[Name, ...], pydantic.BeforeValidator(lambda v: (v,) if isinstance(v, str | int) else v)
]
Values = Annotated[
    tuple[float | str, ...],
    pydantic.BeforeValidator(lambda v: (v,) if isinstance(v, str | int | float) else v),
]
Count = Annotated[int, Field(ge=1, le=1000)]


class ReadOptions(pydantic.BaseModel):
    """docs/data.md describes each key."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    source: Location = None
    factors: Names | None = None
    labels: Location = None
    pattern: str | None = None
    array: str | None = None
    id: Names | None = None
    time: Annotated[Names, Field(max_length=1)] | None = None
    channels: Names | None = None
    missing: Values | None = None
    axes: str | None = None
    window: Annotated[int, Field(ge=2, lt=2**31)] | None = None
    stride: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    top_hertz: Annotated[float, Field(ge=500, le=200_000)] | None = None
    length: Annotated[int, Field(ge=2, le=100_000)] = 100
    resolution: Annotated[int, Field(ge=8, le=1024)] | None = None
    frames: bool = False
    binarise: bool = False
    factor_sizes: tuple[Annotated[int, Field(ge=1, le=3)], Count, Count, Count, Count] = (3, 6, 40, 32, 32)
    colours: Count = 1
    design: Literal["full", "favae"] = "full"
