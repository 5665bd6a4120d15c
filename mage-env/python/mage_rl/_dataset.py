"""A data set of prompts, played in this process."""

from __future__ import annotations

from mage_bridge import InputError
from mage_rl._engine import BadInput
from mage_standards import dataset
from mage_standards.prompts import Rows


class Dataset(dataset.Dataset):
    """Prompts with a function that scores answers. It stands wherever an `env` can.

    `rows` is a JSONL file, or dictionaries, a data frame or a Hugging Face data set. Each row has
    a `prompt`: a text, or chat messages. `reward` takes `completion`, and `prompt` or any other
    column by its name. One that takes `completions` is given a list of each, and gives a list.
    """

    def __init__(self, rows: Rows, reward: dataset.Reward) -> None:
        try:
            super().__init__(rows, reward)
        except InputError as error:
            raise BadInput(error) from None
