"""The errors that tightbox raises on purpose. Each message is one line: the cause, then the cure."""


class TightboxError(Exception):
    """Base of every error that a user can put right."""


class InputError(TightboxError, ValueError):
    """An image, box, argument, annotation file, recipe or checkpoint cannot be used."""


class BundleError(InputError):
    """A model bundle is missing, damaged, or newer than this version of tightbox."""


class BackendError(TightboxError, RuntimeError):
    """A backend is not installed or cannot run here."""


def one_line(error: BaseException) -> str:
    """Another library's error, fit to quote inside one of ours."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(text.split())[:300].rstrip(".")
