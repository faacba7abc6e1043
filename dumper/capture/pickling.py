"""Keep the recorder's hooks out of `torch.save(model)` and `copy.deepcopy(model)`."""

import weakref
from collections import OrderedDict
from functools import partial
from typing import Any

from torch.utils.hooks import RemovableHandle


def hide_from_pickle(handle: RemovableHandle) -> None:
    """Leave a module's hook out of every pickle and copy of the module. Other hooks are kept."""
    for reference in (handle.hooks_dict_ref, *handle.extra_dict_ref):
        attributes = vars(reference())
        hidden = attributes.setdefault("hidden_ids", set())
        hidden.add(handle.id)
        # pickle and copy look this method up on the instance, which is an OrderedDict.
        attributes["__reduce_ex__"] = partial(_reduce_without, reference, hidden)


def _reduce_without(reference: weakref.ref[Any], hidden: set[int], protocol: int) -> Any:
    hooks: Any = reference()
    kept = [(key, hook) for key, hook in hooks.items() if key not in hidden]
    return OrderedDict, (), None, None, iter(kept)
