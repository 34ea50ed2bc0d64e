"""What all records share."""

import json
import math
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

# What could not be estimated is None in a `Number` and NaN in a `Real`. JSON holds null for both.
Number = Annotated[float | None, AfterValidator(lambda x: x if x is None or math.isfinite(x) else None)]
Real = Annotated[float, BeforeValidator(lambda x: math.nan if x is None else x)]
Interval = tuple[Number, Number, Number]  # an `Estimate` that may lack its value or its bounds


class Estimate(NamedTuple):
    """A value and its 95% interval."""

    value: Real
    low: Real
    high: Real


class Record(BaseModel):
    """Checked when it is made, and never changed. It holds no patient's id or row."""

    model_config = ConfigDict(frozen=True, populate_by_name=True, defer_build=True)

    def replace(self, **changes: Any) -> Self:
        return type(self)(**dict(self) | changes)

    def plain(self, **options: Any) -> dict[str, Any]:
        """As its JSON file holds it."""
        return json.loads(self.model_dump_json(by_alias=True, **options))
