"""The table of kinds. Their settings are in `study.settings.endpoints`."""

from pipeline_lib.endpoints.classes.learning import ClassObjective
from pipeline_lib.endpoints.numbers.learning import NumberObjective
from pipeline_lib.endpoints.objective import Objective
from pipeline_lib.endpoints.survival.learning import SurvivalObjective

OBJECTIVES: dict[str, type[Objective]] = {
    "classes": ClassObjective,
    "survival": SurvivalObjective,
    "numbers": NumberObjective,
}
