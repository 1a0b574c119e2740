"""The one error type whose message is meant for the person at the keyboard."""


class FedrecError(Exception):
    """Bad input or an impossible request; the message names the cause and the fix."""
