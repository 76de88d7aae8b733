"""Searching shortcuts and placements with keras-tuner.

`kr.search(...)` is the function of the command, and `kr.search.ResNetHyperModel` is for keras-tuner's own API.
"""

import sys
from types import ModuleType

from keras_resnets.search.results import SearchResult
from keras_resnets.search.searching import search
from keras_resnets.search.space import ResNetHyperModel

__all__ = ["ResNetHyperModel", "SearchResult", "search"]


class _CallableModule(ModuleType):
    __call__ = staticmethod(search)


sys.modules[__name__].__class__ = _CallableModule
