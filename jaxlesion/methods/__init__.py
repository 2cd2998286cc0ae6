"""Ways from trained members to class scores. Each is one file, with a `Head`."""

from jaxlesion.errors import InputError
from jaxlesion.methods.head import Head
from jaxlesion.methods.probe import LinearProbe
from jaxlesion.methods.shift_ensemble import ShiftEnsemble
from jaxlesion.methods.whale import WhaleHead
from jaxlesion.runtime import plugins

SHIFTING, WHALE = "shifting", "whale"
# These end the names of the controls that were trained without augmentation, and on whole images.
UNAUGMENTED, UNCROPPED = "_unaugmented", "_uncropped"
METHODS: dict[str, type[Head]] = {SHIFTING: ShiftEnsemble, WHALE: WhaleHead, "probe": LinearProbe}


def find(name: str) -> type[Head]:
    """One of `METHODS`, or the user's `FILE.py:NAME`."""
    found = plugins.load(name) if plugins.is_reference(name) else METHODS.get(name)
    if not (isinstance(found, type) and issubclass(found, Head)):
        raise InputError(
            f"{name} is not a method. Name one of {', '.join(METHODS)}, or a jaxlesion.Head as FILE.py:NAME."
        )
    return found
