"""Pictures of label maps and fitted models. Matplotlib is imported on use."""

from sklearn_mgmm.plot._overlay import overlay

__all__ = ["overlay"]
