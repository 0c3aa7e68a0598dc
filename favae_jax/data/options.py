"""The keys of a config's `data` section that say what to read and how."""

import os
from typing import Annotated

import pydantic
from pydantic import Field

Location = Annotated[
    str | None, pydantic.BeforeValidator(lambda v: str(v) if isinstance(v, os.PathLike) else v)
]


class ReadOptions(pydantic.BaseModel):
    """docs/data.md describes each key."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    source: Location = None
    length: Annotated[int, Field(ge=2, le=100_000)] = 100
    resolution: Annotated[int, Field(ge=8, le=1024)] | None = None
