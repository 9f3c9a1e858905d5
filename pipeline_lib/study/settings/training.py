"""Settings of `train`."""

import itertools
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from pipeline_lib.study.settings.base import Identifier, Section

Dropout = Annotated[float, Field(ge=0, lt=1)]
MODEL_TITLES = {
    "transmil": "TransMIL",
    "protomil": "ProtoMIL",
    "abmil": "ABMIL",
    "meanpool": "Mean pooling",
    "maxpool": "Max pooling",
    "mean features": "Linear model on mean features",
    "covariates alone": "Covariates alone",
}


def title_of(model: str) -> str:
    return " + ".join(
        MODEL_TITLES.get(name, name) for name in model.replace("covariates +", "Covariates +").split(" + ")
    )


class ModelSettings(Section):
    """Every model has these."""

    instances: Literal["vectors", "grids", "pixels"] = "vectors"
    """What a bag holds: stored vectors, stored feature grids, or pixels for end-to-end training."""
    encoder: Literal["small", "resnet18"] = "small"
    """The trainable encoder for pixels: two convolutions, or ResNet-18 with a 3 × 3 stem."""
    augment: bool = True
    """Rotate, flip and restain pixels during training."""
    jitter: int = Field(0, ge=0)
    """Move each patch by up to this many pixels during training."""
    width: int = Field(256, ge=8, le=4096)
    """Width of the patch embedding."""
    bag_noise: float = Field(1.0, ge=0)
    """Each training bag's features are shifted at random, by this many times their spread between bags."""
    input_dropout: Dropout = 0.25
    """Dropout on the standardised features."""
    dropout: Dropout = 0.1
    """Dropout on the patch embedding."""
    label_smoothing: Dropout = 0.0
    """Share of each label's weight that is spread over all classes."""
    optimizer: Literal["adamw", "sgd"] = "adamw"
    """`sgd` has momentum 0.9, as in the Symb-xMIL paper."""
    learning_rate: float = Field(5e-4, gt=0)
    """The optimiser's step size."""
    weight_decay: float = Field(0.01, ge=0)
    """The optimiser's weight decay."""
    clip: float | None = Field(1.0, gt=0)
    """Largest norm of the gradient."""
    averaging: Dropout = 0.95
    """Decay of the running average of the weights, which is what gets validated and saved. 0 turns it off."""
    epochs: int = Field(60, ge=1)
    """Most epochs in a phase."""
    patience: int = Field(10, ge=1)
    """A phase ends after this many epochs without a better validation loss."""
    batch_size: int = Field(16, ge=1)
    """Most bags per step. Large bags go in smaller batches."""
    sample_bags: bool = True
    """Train on a random part of each bag. Turn it off where a single patch can decide the label."""
    min_patches: int = Field(512, ge=1)
    """A training sample of a bag has at least this many patches, kept between a quarter and a half of the bag."""
    max_patches: int = Field(5000, ge=1)
    """A training sample of a bag has at most this many patches."""
    linear_path: bool = True
    """Average the network with a linear model of the bag's mean features, unless validation speaks against it."""
    search: dict[str, list[Any]] = {}
    """Values to try for any of this model's settings. Each fold keeps its best on validation."""

    def candidates(self) -> list[Self]:
        """One set of settings for each point of the `search` grid."""
        fixed = self.model_dump(exclude={"search"})
        points = itertools.product(*self.search.values())
        return [self.model_validate(fixed | dict(zip(self.search, point))) for point in points]

    @model_validator(mode="after")
    def _search_is_valid(self) -> Self:
        if self.search and not self.candidates():
            raise ValueError("every setting under search needs at least one value")
        if {"kind", "instances", "search"} & set(self.search):
            raise ValueError("kind and instances cannot be searched; define a second model")
        return self


class TransMILSettings(ModelSettings):
    """Two attention blocks and a class token."""

    kind: Literal["transmil"] = "transmil"
    bag_noise: float = Field(1.5, ge=0)
    """As above, and stronger, since this model memorises slides sooner."""
    heads: int = Field(8, ge=1)
    """Attention heads."""
    attention: Literal["exact", "nystrom"] = "exact"
    """Nyström attention is approximate, and linear in the bag."""
    training_keys: int | None = Field(256, ge=16)
    """In training, each patch attends to a random sample of this many. `null` is exact, and quadratic."""
    ppeg: bool = False
    """The original TransMIL's position encoding between the blocks."""
    value_convolution: bool = False
    """The original TransMIL's convolution over the values."""
    attention_dropout: Dropout = 0.1
    """Dropout on each block's output."""
    classifier_dropout: Dropout = 0.1
    """Dropout before the last layer."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")
        return self


class ProtoMILSettings(ModelSettings):
    """Attention over similarities to prototypes, each a real training patch."""

    kind: Literal["protomil"] = "protomil"
    width: int = Field(128, ge=8, le=4096)
    """Width of the add-on layers and of a prototype."""
    prototypes: int = Field(10, ge=1, le=100)
    """Prototypes per class."""
    attention: Literal["per_prototype", "shared"] = "per_prototype"
    """`shared` is the paper's single attention, which cannot express that two concepts are both needed."""
    part_size: int = Field(2, ge=1)
    """Side of a prototypical part in grid cells. For pixels the default is 4, which holds a whole nucleus."""
    cluster_weight: float = Field(0.1, ge=0)
    """Weight of the cluster loss."""
    separation_weight: float = Field(0.01, ge=0)
    """Weight of the separation loss."""
    weighted_losses: bool = True
    """Weigh both losses by attention."""
    joint_epochs: int = Field(10, ge=0)
    """Epochs of joint training between the two projections."""
    prune: float = Field(0.4, ge=0, lt=1)
    """Largest share of the prototypes that pruning removes."""
    neighbours: int = Field(6, ge=1)
    """Nearest training patches by which a prototype is judged and shown."""

    @model_validator(mode="before")
    @classmethod
    def _larger_parts_for_pixels(cls, values: Any) -> Any:
        return {"part_size": 4} | values if isinstance(values, dict) and values.get("instances") == "pixels" else values


class PoolingSettings(ModelSettings):
    """Baselines: gated attention, mean pooling and max pooling."""

    kind: Literal["abmil", "meanpool", "maxpool"]


AnyModel = Annotated[TransMILSettings | ProtoMILSettings | PoolingSettings, Field(discriminator="kind")]


class TrainSettings(Section):
    """Cross-validation."""

    folds: int = Field(5, ge=3, le=100)
    """Each fold is tested once, with the next as validation. The sheet's `fold` column overrides it."""
    repeats: int = Field(1, ge=1, le=100)
    """Cross-validations with other splits and seeds. Later stages use the first."""
    refit: bool = True
    """Once validation has chosen the epochs, train again on the training and validation folds together."""
    group_by: Literal["patient", "site"] = "patient"
    """What never lies on both sides of a split."""
    bags: Literal["slide", "patient"] = "slide"
    """`patient` trains and predicts on all of a patient's slides as one bag."""
    models: dict[Identifier, AnyModel] = Field({"transmil": {}, "protomil": {}}, validate_default=True, min_length=1)
    """Models by name. The name is the kind, unless `kind` is given."""

    @field_validator("models", mode="before")
    @classmethod
    def _name_is_kind(cls, models: Any) -> Any:
        if isinstance(models, list) and all(isinstance(name, str) for name in models):
            models = dict.fromkeys(models)
        if not isinstance(models, dict):
            return models
        return {
            name: {"kind": name, **(options or {})} if isinstance(options, dict | None) else options
            for name, options in models.items()
        }
