"""`benchmarks.cuda` on the pretend GPU, with only the packages that it says it needs."""

import sys
from importlib.metadata import packages_distributions

NEEDED = {"torch", "triton", "numpy", "scipy"}
TORCHS_OWN = {"filelock", "fsspec", "jinja2", "markupsafe", "mpmath", "networkx", "sympy"}
TORCHS_OWN |= {"setuptools", "typing_extensions", "typing-extensions"}

if __name__ == "__main__":
    for module, (package, *_) in packages_distributions().items():
        name = package.lower()
        if name not in NEEDED | TORCHS_OWN | {"pcle_torch"} and not name.startswith(
            ("nvidia", "cuda")
        ):
            sys.modules.setdefault(module, None)
    from tests.pretend.device import install

    install()
    from benchmarks.cuda import main

    sys.exit(main())
