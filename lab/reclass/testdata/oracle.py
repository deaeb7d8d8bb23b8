"""Runs reclass 1.7.0 commands for the Go tests.

Each line of input is a JSON request, and each line of output is its JSON result.
"""

import collections
import collections.abc
import contextlib
import functools
import gc
import importlib
import io
import json
import sys
import traceback
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

# reclass 1.7.0 needs a name that Python 3.10 removed.
collections.Iterable = collections.abc.Iterable  # type: ignore[attr-defined]

PROGRAMS = {
    "reclass": ("reclass.cli", "main"),
    "reclass-salt": ("reclass.adapters.salt", "cli"),
    "reclass-ansible": ("reclass.adapters.ansible", "cli"),
}


def finish(parameters: Any, reference: str, inventory: Any) -> None:
    """Resolves every unresolved value on the path to a key, and below that key."""

    def pending() -> Any:
        keys, value = reference.split(":"), parameters._base
        for i, key in enumerate(keys):
            with contextlib.suppress(LookupError, TypeError, ValueError):
                if isinstance(value, list):
                    keys[i] = str(int(key) % max(len(value), 1))
                value = value[int(key) if isinstance(value, list) else key]
        for path, idle in parameters._unrendered.items():
            if idle and all(str(a) == b for a, b in zip(path.path, keys, strict=False)):
                return path
        return None

    while path := pending():
        parameters._interpolate_inner(path, inventory)


@contextlib.contextmanager
def repairs() -> Iterator[None]:
    """Patches reclass's known bugs, so that it gives the intended answer."""
    parameters = importlib.import_module("reclass.datatypes.parameters").Parameters
    exports = importlib.import_module("reclass.datatypes.exports").Exports
    cache = importlib.import_module("reclass.storage.memcache_proxy").MemcacheProxy
    follow = parameters._interpolate_references
    export = exports.interpolate_single_from_external

    # Bug: a reference may read a value whose own references are not yet resolved.
    def follow_finished(self: Any, path: Any, value: Any, inventory: Any) -> None:
        for reference in value.get_references():
            finish(self, reference, inventory)
        follow(self, path, value, inventory)
        for reference in value.get_references():
            finish(self, reference, inventory)

    # Bug: a query that is merged with another value lacks a method that reclass calls.
    # Bug: an export becomes None if its parameter does not resolve.
    def export_merged(self: Any, external: Any, query: Any) -> None:
        for layer in getattr(query, "_values", [query]):
            if layer.has_inv_query:
                with patch.object(external._settings, "group_errors", new=False):
                    export(self, external, layer)

    # Bug: merging modifies the cached classes, which affects later nodes.
    def uncached(method: str) -> Any:
        return lambda self, *args: getattr(self._real_storage, method)(*args)

    # Bug: in a reference cycle, an unresolved value's repr ends up in a string.
    def unprintable(_: Any) -> str:
        raise RecursionError

    with (
        patch("reclass.values.value.Value.__repr__", unprintable),
        patch("reclass.values.valuelist.ValueList.__repr__", unprintable),
        patch.object(parameters, "_interpolate_references", follow_finished),
        patch.object(exports, "interpolate_single_from_external", export_merged),
        patch.object(cache, "get_class", uncached("get_class")),
        patch.object(cache, "get_node", uncached("get_node")),
    ):
        yield


def run(directory: str, argv: list[str]) -> dict[str, Any]:
    importlib.import_module("reclass.defaults").CONFIG_FILE_SEARCH_PATH[:] = [directory]
    sys.argv = argv
    module, function = PROGRAMS[argv[0]]
    out, err = io.StringIO(), io.StringIO()
    code: object = 0
    crash = ""
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            getattr(importlib.import_module(module), function)()
        except SystemExit as ended:
            code = ended.code
        except Exception as error:  # noqa: BLE001
            code, crash = 1, f"{type(error).__name__}: {error}"
    return {"Code": code, "Out": out.getvalue(), "Err": err.getvalue(), "Crash": crash}


def main() -> None:
    # For speed, cache reclass's grammar and skip the tracebacks that it never prints.
    traceback.format_exc = lambda limit=None, chain=True: ""
    grammars: Any = importlib.import_module("reclass.values.parser_funcs")
    grammars.get_expression_parser = functools.cache(grammars.get_expression_parser)
    gc.set_threshold(50_000)
    for line in sys.stdin:
        request = json.loads(line)
        with repairs() if request["Repaired"] else contextlib.nullcontext():
            print(json.dumps(run(request["Dir"], request["Argv"])), flush=True)


main()
