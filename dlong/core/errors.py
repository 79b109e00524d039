"""The one error that users are meant to see."""


class InputError(ValueError):
    """Bad input or options. The message gives the place, the cause and the remedy.

    It gives counts and line numbers, never a person's ID, because logs travel.
    """
