"""The experiments' settings, for Python."""

from pcle_torch.settings import Settings


def experiment(name: str, *overrides: str) -> Settings:
    """The settings of `experiment=NAME`, with any further KEY=VALUE as on the command line.

    A size that is given here, or changed afterwards, is never lowered for a small cohort.
    `settings.reducible = {}` fixes them all.
    """
    from pcle_torch.cli.config import make_settings  # it loads Hydra

    return make_settings([f"experiment={name}", *overrides])
