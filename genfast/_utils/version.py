__version__ = "0.5.0"

# Of model files, checkpoints and pickles. `_compat` has a migration to it from each earlier one.
FORMAT_VERSION = 8


def require_known_format(what: object, version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{what} has format version {version}, and genfast {__version__} reads up to "
            f"{FORMAT_VERSION}; upgrade genfast"
        )
