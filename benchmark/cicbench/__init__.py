"""The benchmark for continual image captioning.

The public names are those in __init__.pyi. Each is imported on first use, to keep start-up quick.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
