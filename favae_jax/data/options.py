"""The keys of a config's `data` section that say what to read and how."""

import os
from typing import Annotated, Literal

import pydantic
from pydantic import Field

Location = Annotated[
    str | None, pydantic.BeforeValidator(lambda v: str(v) if isinstance(v, os.PathLike) else v)
]
Names = Annotated[tuple[str, ...], pydantic.BeforeValidator(lambda v: (v,) if isinstance(v, str) else v)]
Count = Annotated[int, Field(ge=1, le=1000)]


class ReadOptions(pydantic.BaseModel):
    """docs/data.md describes each key."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    source: Location = None
    factors: Names | None = None
    labels: Location = None
    pattern: str | None = None
    length: Annotated[int, Field(ge=2, le=100_000)] = 100
    resolution: Annotated[int, Field(ge=8, le=1024)] | None = None
    frames: bool = False
    factor_sizes: tuple[Annotated[int, Field(ge=1, le=3)], Count, Count, Count, Count] = (3, 6, 40, 32, 32)
    colours: Count = 1
    design: Literal["full", "favae"] = "full"
