"""Optional dependencies."""

import importlib


def require(*packages: str) -> None:
    """Imports optional packages, or says how to install one that is missing.

    Each has the same name on PyPI as in an import.
    """
    try:
        for package in packages:
            importlib.import_module(package)
    except ModuleNotFoundError as error:
        missing = str(error.name).partition(".")[0]
        raise ModuleNotFoundError(
            f"{error}. Install it with: pip install {missing}", name=error.name
        ) from None
