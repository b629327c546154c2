"""Choose the training structures of a cluster expansion by their prediction variance τ."""

import lazy_loader

__version__ = '0.3.0'

# The names of __init__.pyi load on first use, so that `ce-design --help` does not wait for icet.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
