"""Evaluates the patterns of a `match` statement for the interpreter."""

import ast
from collections.abc import Callable, Mapping, Sequence
from typing import Any

_SELF_MATCHING_TYPES = (bool, bytes, dict, float, frozenset, int, list, set, str, tuple)


def match_pattern(
    pattern: ast.pattern, value: Any, bindings: dict[str, Any], evaluate: Callable[[ast.AST], Any]
) -> bool:
    """Return whether `value` matches `pattern`, adding the captured names to `bindings`."""

    def match_all(patterns: Sequence[ast.pattern], values: Sequence[Any]) -> bool:
        return len(patterns) == len(values) and all(
            match_pattern(*pair, bindings, evaluate) for pair in zip(patterns, values, strict=True)
        )

    def bind(name: str | None, captured: Any) -> bool:
        if name:
            bindings[name] = captured
        return True

    match pattern:
        case ast.MatchValue(node):
            return bool(value == evaluate(node))
        case ast.MatchSingleton(singleton):
            return value is singleton
        case ast.MatchOr(alternatives):
            return any(match_all([alternative], [value]) for alternative in alternatives)
        case ast.MatchAs(inner, name):
            return (inner is None or match_all([inner], [value])) and bind(name, value)
        case ast.MatchStar(name):
            return bind(name, value)
        case ast.MatchSequence(patterns):
            if not isinstance(value, Sequence) or isinstance(value, str | bytes | bytearray):
                return False
            items = list(value)
            for index, subpattern in enumerate(patterns):
                if isinstance(subpattern, ast.MatchStar) and len(items) >= len(patterns) - 1:
                    star_slice = slice(index, index + len(items) - len(patterns) + 1)
                    items[star_slice] = [items[star_slice]]
            return match_all(patterns, items)
        case ast.MatchMapping(key_nodes, patterns, name):
            keys = [evaluate(node) for node in key_nodes]
            return (
                isinstance(value, Mapping)
                and all(key in value for key in keys)
                and match_all(patterns, [value[key] for key in keys])
                and bind(name, {key: item for key, item in value.items() if key not in keys})
            )
        case ast.MatchClass(class_node, patterns, keywords, keyword_patterns):
            if not isinstance(value, cls := evaluate(class_node)):
                return False
            if cls in _SELF_MATCHING_TYPES:
                values, names = [value][: len(patterns)], keywords
            else:
                positional_names = getattr(cls, "__match_args__", ())[: len(patterns)]
                values, names = [], [*positional_names, *keywords]
            return all(hasattr(value, name) for name in names) and match_all(
                [*patterns, *keyword_patterns], values + [getattr(value, name) for name in names]
            )
    return False
