"""The sizes of tests that strain the engine. With FULL_STRAIN=1 they are those that users are promised."""

import os

IS_FULL = bool(os.environ.get("FULL_STRAIN"))


def sized(small, full):
    return full if IS_FULL else small
