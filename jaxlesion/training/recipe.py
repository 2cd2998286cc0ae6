"""How one network is trained. docs/configs.md says what each setting does."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Augmentation:
    flip: float
    rotate: float
    degrees: float
    zoom: float
    translate: float
    colour: float


@dataclasses.dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    optimizer: str
    learning_rate: float
    head_rate: float
    schedule: str
    warmup: float
    momentum: float
    weight_decay: float
    dropout: float
    frozen_stages: int
    balance: float
    precision: str
    choose_by: str
    augmentation: Augmentation
    drop_path: float = 0.0
