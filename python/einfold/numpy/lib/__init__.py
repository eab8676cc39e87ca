"""What einfold.numpy has of numpy.lib."""

from einfold.numpy.lib import stride_tricks

__all__ = ["stride_tricks"]
