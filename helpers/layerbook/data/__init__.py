"""The lessons' data sets, and a reader for a learner's own. Only `distilgpt2` downloads."""

from layerbook.data._digits import digits
from layerbook.data._distilgpt2 import distilgpt2
from layerbook.data._labelled_text import read_labelled_text
from layerbook.data._names import names
from layerbook.data._split import split

__all__ = ["digits", "distilgpt2", "names", "read_labelled_text", "split"]
