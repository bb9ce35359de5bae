"""The public surface, one promise a line. `python -m tests.release.surface` prints today's."""

import argparse
import inspect
from dataclasses import fields

import pcle_torch
from pcle_torch import nn
from pcle_torch.atlas.results import Neighbour, QueryResult
from pcle_torch.cli.arguments import make_parser
from pcle_torch.evaluation.outcome import Evaluation
from pcle_torch.settings.rules import leaves

METHODS = {
    "Atlas": "fit load query query_all save suggest",
    "Cohort": "read subset",
    "DenseSIFT": "forward",
    "FisherSemantics": "fit strengths transform",
    "MVMME": "fit fit_transform transform transform_histology",
    "Vocabulary": "assign fit transform",
}
"""Those that docs/reference/python.md promises."""
NOT_CALLED = {"Atlas", "Cohort", "InputError", "Settings"}
"""Their constructors are internal, or follow from the keys."""


def parameters(name, function):
    """Each by name and, if it may be given so, by place. Those with a default say so."""
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name != "self" and each.kind != each.VAR_KEYWORD:
            yield f"python {name}({each.name})"
            if each.kind != each.KEYWORD_ONLY:
                yield f"python {name}({each.name}) at {place}"
            if each.default is not each.empty:
                yield f"python {name}({each.name}) is optional"


def surface():
    for name in pcle_torch.__all__:
        yield f"python {name}"
        thing = getattr(pcle_torch, name)
        if name not in NOT_CALLED:
            yield from parameters(name, thing)
        for method in METHODS.get(name, "").split():
            yield from parameters(f"{name}.{method}", getattr(thing, method))
    for name in nn.__all__:
        yield f"python nn.{name}"
        yield from parameters(f"nn.{name}", getattr(nn, name))
    yield from parameters("Evaluation.save", Evaluation.save)
    for result in (QueryResult, Neighbour):
        yield from (f"python {result.__name__}.{field.name}" for field in fields(result))
    [commands] = (a for a in make_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        yield f"pcle {name}"
        for action in parser._actions:
            if action.dest != "help":
                yield from (f"pcle {name} {flag}" for flag in action.option_strings)
    yield from (f"key {key}" for key, _, _ in leaves(pcle_torch.Settings()))


if __name__ == "__main__":
    print(*surface(), sep="\n")
