"""How a cohort's tables are read."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class DataSettings:
    """The `data.*` keys."""

    cohort: str | None = None
    """A cohort's folder or table; commands use the simulated cohort without it."""
    positive: str | None = None
    """The diseased class, for sensitivity and specificity. Never guessed."""
    keep: list[str] = field(default_factory=list)
    """Other columns to keep; the rest may identify people and are dropped."""
    columns: dict[str, str] = field(default_factory=dict)
    """Our column name -> the user's header, for cases and ratings alike.

    Hydra keys cannot hold a colon, so `concept_NAME` and `features_NAME` are accepted too.
    """
    sheet: str | None = None
    """The workbook's sheet of cases; by default the one sheet that has their columns."""
    images: str | None = None
    """The folder that the table's relative paths start from; by default the table's own."""
    patient_pattern: str | None = None
    """Takes the patient from the file name: `im_<frame>_<patient>.png`, or a regular expression."""
    ratings: str | None = None
    """A ratings table; by default `ratings.csv` or `ratings.xlsx` beside the cases, if any."""
    encoding: str = "utf-8-sig"
    """The encoding of CSV files. The default reads UTF-8 with or without a byte order mark."""
    skip_bad: bool = False
    """Go on without the recordings that cannot be used, and list them in the results."""
