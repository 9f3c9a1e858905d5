"""What `tiles` and `features` made of every slide. Later stages start here, never from a listing of folders."""

from functools import cached_property
from pathlib import Path
from typing import Any

from pipeline_lib.study.files import read_json
from pipeline_lib.study.plan import Plan
from pipeline_lib.study.samples import Sample


class Manifest:
    def __init__(self, plan: Plan) -> None:
        saved = read_json(plan.manifest)
        self.plan = plan
        self.slides: dict[str, dict[str, Any]] = saved["slides"]
        self.features: dict[str, Any] = saved["features"]
        """The attributes that all stores share."""

    @cached_property
    def usable(self) -> list[Sample]:
        return self.among(self.plan.samples)

    def among(self, samples: list[Sample]) -> list[Sample]:
        return [sample for sample in samples if self.slides[sample.slide_id]["status"] == "ok"]

    def shard(self, number: int) -> list[Sample]:
        return self.among(self.plan.shards[number])

    def bounds_origin(self, slide: str) -> tuple[int, int]:
        x, y, *_ = self.slides[slide].get("bounds", (0, 0))
        return x, y

    def picture(self, slide: str) -> Path | None:
        """The slide's overview, if its file could be read."""
        return self.plan.tiles_file(slide, ".jpg") if "overview" in self.slides[slide] else None
