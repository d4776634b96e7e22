"""Reading and writing annotations: a folder for each format. `formats` picks among them."""

from .formats import filter_classes, read_dataset
from .sample import Sample
from .saved_proposals import SavedProposals

__all__ = ["Sample", "SavedProposals", "filter_classes", "read_dataset"]
