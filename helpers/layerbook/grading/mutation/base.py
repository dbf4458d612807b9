"""The `Mutation` type, and the trace of a function from which mutations are generated."""

import ast
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

from layerbook.grading.call_result import is_array
from layerbook.grading.mistakes import Advice, Sentence
from layerbook.grading.mutation.source import format_code, get_call_name, parse_number

NOT_EVALUATED = object()
type Replacements = dict[ast.AST, ast.AST]
type History = dict[ast.AST, list[Any]]  # each node's values, in the order of evaluation


@dataclass(frozen=True)
class Mutation:
    """A small change to a function, with the advice to give if it explains the failure."""

    replacements: Replacements
    advice: Sentence  # used if the mutated answer is correct
    solution_advice: Advice | None = None  # used if the mutated solution reproduces the answer
    values: dict[str, Any] = field(default_factory=dict)  # for the placeholders of both
    # A mistake is often repeated, so mutations with an equal `group_key` are also tried together.
    group_key: Hashable = None
    # Mutations with an equal `equivalence_key` give the same result on the first failed case.
    equivalence_key: Hashable = None
    is_group: bool = False
    is_specific: bool = False  # unlikely to match by chance, even if it is only a partial repair

    @property
    def quoted_node(self) -> Any:
        return self.values.get("code") or next(iter(self.replacements))

    def bind_values(self, sentence: Sentence) -> Sentence:
        """Return `sentence` with `values` in its placeholders. Nodes are shown as code."""
        values = {"code": self.quoted_node} | self.values
        values |= {name: format_code(x) for name, x in values.items() if isinstance(x, ast.AST)}
        return sentence.bind(**values)


class FunctionTrace:
    """The nodes of a function and its helpers in post-order, with their values in one run."""

    def __init__(self, trees: Sequence[ast.AST], history: History, shapes_match: bool) -> None:
        self.history, self.shapes_match = history, shapes_match
        self.parents: dict[ast.AST, ast.AST] = {}
        self.nodes = [node for tree in trees for node in self._walk_post_order(tree)]
        self.parameter_names = [node.arg for node in self.find_nodes(ast.arg)]
        names = [node.id for node in self.find_nodes(ast.Name) if isinstance(node.ctx, ast.Store)]
        names += [node.name for node in self.find_nodes(ast.MatchAs, ast.MatchStar) if node.name]
        self.variable_names = list(dict.fromkeys([*self.parameter_names, *names]))
        self.name_loads = [x for x in self.find_nodes(ast.Name) if isinstance(x.ctx, ast.Load)]

    def _walk_post_order(self, node: ast.AST) -> Iterator[ast.AST]:
        """Skip `print` calls and annotations, and treat a negative literal as one node."""
        if isinstance(node, ast.Call) and get_call_name(node) == "print":
            return
        for child in ast.iter_child_nodes(node) if parse_number(node) is None else ():
            if child not in (getattr(node, "annotation", None), getattr(node, "returns", None)):
                self.parents[child] = node
                yield from self._walk_post_order(child)
        yield node

    @overload
    def find_nodes[A](self, node_type: type[A], /) -> list[A]: ...
    @overload
    def find_nodes[A, B](self, first: type[A], second: type[B], /) -> list[A | B]: ...
    def find_nodes(self, *node_types: type) -> list[Any]:
        """Return the nodes that are instances of any of `node_types`."""
        return [node for node in self.nodes if isinstance(node, node_types)]

    def get_value(self, node: ast.AST) -> Any:
        """Return the last value of `node`, or `NOT_EVALUATED`."""
        return self.history[node][-1] if node in self.history else NOT_EVALUATED

    def find_enclosing_code(self, node: ast.AST) -> ast.AST:
        """Return the nearest ancestor of `node` that is readable when quoted alone."""
        fragments = (ast.keyword, ast.Slice, ast.Tuple, ast.List, ast.Attribute, ast.comprehension)
        node = self.parents.get(node, node)
        while isinstance(node, (*fragments, ast.pattern, ast.match_case, ast.withitem)):
            node = self.parents[node]
        return node

    def is_method_call(self, call: ast.Call) -> bool:
        """Return whether `call` has the form `x.sum()`, as opposed to `torch.sum(x)`."""
        if not isinstance(call.func, ast.Attribute):
            return False
        root = call.func.value
        while isinstance(root, ast.Attribute):
            root = root.value
        if not isinstance(root, ast.Name) or root.id in self.variable_names:
            return True
        return is_array(self.get_value(root))

    def get_operand(self, call: ast.Call) -> ast.expr | None:
        """Return the first operand of `call`: the `x` in `x.sum()` and in `torch.sum(x)`."""
        if isinstance(call.func, ast.Attribute) and self.is_method_call(call):
            return call.func.value
        return call.args[0] if call.args else None
