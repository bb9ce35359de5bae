"""A pretend GPU: CPU data behind a device that refuses what CUDA refuses, and counts its work.

    python -m tests.pretend train data.cohort=DIR output=OUT device=cuda    # any pcle command

It rests on experimental torch calls that cannot be undone, so it needs a process of its own.
`tests.pretend.device.install()` plugs it in, and `device=cuda` then means this device.
"""
