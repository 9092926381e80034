"""Tables. The modules here import pandas, so they load only when there is a DataFrame."""


class RowNumberWarning(UserWarning):
    """A column counts the rows. The command refuses it, but Python programs may rely on it."""
