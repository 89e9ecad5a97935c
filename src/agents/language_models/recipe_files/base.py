"""What the trainer builds on."""

from pydantic import BaseModel, ConfigDict


class InputError(Exception):
    pass


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
