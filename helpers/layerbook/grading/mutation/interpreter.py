"""Runs a function from its syntax tree, with some nodes replaced.

Compiling each mutation would be several times slower, and compiled code could not be limited in
steps or allocations, or isolated from the notebook's variables. Only the syntax that exercises need
is supported. Any other syntax raises `EvaluationAborted`.
"""

import ast
import inspect
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from torch import Tensor, nn

from layerbook.grading.call_result import CallResult, copy_value
from layerbook.grading.mutation import limits
from layerbook.grading.mutation.base import History, Replacements
from layerbook.grading.mutation.external_values import ExternalValues
from layerbook.grading.mutation.limits import EvaluationAborted
from layerbook.grading.mutation.patterns import match_pattern
from layerbook.grading.mutation.side_effects import find_logging_statements
from layerbook.grading.mutation.source import FunctionSource, find_source, resolve_name

type Scope = dict[str, Any]
_FUNCTION_KEY = "<function>"  # a scope stores under this key the function whose globals it uses
_MAX_STEPS_PER_RUN = 12_000
_COST_OF_RUN, _COST_OF_OPERATION, _COST_OF_LAYER, _COST_OF_ERROR = 60, 6, 150, 60
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


class _ControlFlow(BaseException):
    """Unwinds the stack for `return`, `break` or `continue`."""

    def __init__(self, node_type: type, value: Any = None) -> None:
        self.node_type, self.value = node_type, value


class Interpreter:
    def __init__(self, source: FunctionSource) -> None:
        self.source, self.remaining_steps = source, 0
        self._history: History | None = None
        self.run_count = 0
        self.failed_node: ast.AST | None = None  # the innermost node that raised in the last run
        self._replacements: Replacements = {}
        self._abort_threshold = 0
        self._global_copies: dict[tuple[FunctionType, str], Any] = {}
        self._externals = ExternalValues(self._interpret_helper, self._charge_value)
        self._skipped_statements = find_logging_statements(source)
        self._entered_handlers: set[ast.AST] = set()  # by the unmutated function
        self.unsupported_node: ast.AST | None = None  # where the last run was aborted
        self.helper_sources: dict[FunctionType, FunctionSource | None] = {}
        self.case: Sequence[Any] = ()

    def run(self, case: Sequence[Any], replacements: Replacements) -> CallResult:
        """Return the function's result on `case` with `replacements`, using `remaining_steps`."""
        self.remaining_steps -= _COST_OF_RUN
        self._abort_threshold = max(self.remaining_steps - _MAX_STEPS_PER_RUN, 0)
        self.case, self._replacements, self._global_copies = case, replacements, {}
        self.failed_node = self.unsupported_node = None
        self.run_count += 1
        self._externals.reset_layers()
        try:
            arguments = [self._externals.copy_argument(value) for value in case]
            return CallResult(self._wrap_source(self.source)(*arguments))
        except (Exception, EvaluationAborted) as error:
            self.remaining_steps -= _COST_OF_ERROR
            return CallResult(error=error)

    def trace(
        self, case: Sequence[Any], replacements: Replacements | None = None
    ) -> tuple[CallResult, History]:
        """Return `run(case, replacements)` and each node's values, keeping `remaining_steps`."""
        history: History = {}
        saved_steps, self.remaining_steps = self.remaining_steps, _MAX_STEPS_PER_RUN
        self._history = history
        result = self.run(case, replacements or {})
        self.remaining_steps, self._history = saved_steps, None
        return result, history

    def _interpret_helper(self, function: FunctionType) -> Callable[..., Any]:
        if function not in self.helper_sources:
            self.helper_sources[function] = source = find_source(function)
            self._skipped_statements |= find_logging_statements(source) if source else set()
        if source := self.helper_sources[function]:
            return self._wrap_source(source)
        raise EvaluationAborted

    def _wrap_source(self, source: FunctionSource) -> Callable[..., Any]:
        function = source.function
        defaults = function.__defaults__ or (), function.__kwdefaults__ or {}
        defaults = self._externals.copy_variable(defaults)
        return self._make_closure(source.tree, {_FUNCTION_KEY: function}, *defaults)

    def _define_function(self, node: ast.FunctionDef | ast.Lambda, scope: Scope) -> Any:
        pairs = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        keyword_defaults = {name.arg: self._evaluate(x, scope) for name, x in pairs if x}
        defaults = self._evaluate_all(node.args.defaults, scope)
        return self._make_closure(node, scope, defaults, keyword_defaults)

    def _make_closure(
        self,
        node: ast.FunctionDef | ast.Lambda,
        outer_scope: Scope,
        default_values: Sequence[Any],
        keyword_defaults: Scope,
    ) -> Callable[..., Any]:
        spec = node.args
        positional_names = [argument.arg for argument in (*spec.posonlyargs, *spec.args)]
        names = {*positional_names, *(argument.arg for argument in spec.kwonlyargs)}
        defaults = dict(zip(reversed(positional_names), reversed(default_values), strict=False))
        defaults |= keyword_defaults

        def call(*arguments: Any, **keywords: Any) -> Any:
            self._charge_steps(1)
            extra_arguments = arguments[len(positional_names) :]
            extra_keywords = {name: keywords.pop(name) for name in keywords.keys() - names}
            bound = defaults | dict(zip(positional_names, arguments, strict=False)) | keywords
            has_extra = (extra_arguments and not spec.vararg) or (extra_keywords and not spec.kwarg)
            if has_extra or names - set(bound):
                raise TypeError
            for parameter, value in ((spec.vararg, extra_arguments), (spec.kwarg, extra_keywords)):
                if parameter:
                    bound[parameter.arg] = value
            if isinstance(node, ast.Lambda):
                return self._evaluate(node.body, outer_scope | bound)
            try:
                self._run_block(node.body, outer_scope | bound)
            except _ControlFlow as jump:
                return jump.value
            return None

        return call

    def _charge_steps(self, steps: int) -> None:
        self.remaining_steps -= steps
        if self.remaining_steps < self._abort_threshold:
            raise EvaluationAborted

    def _charge_value(self, value: Any) -> Any:
        """Return `value`, after checking its size and charging steps in proportion to it."""
        size = limits.estimate_size(value)
        if size > limits.MAX_ELEMENT_COUNT:
            raise EvaluationAborted
        self._charge_steps(_COST_OF_OPERATION + size // 100)
        return value

    # Expressions

    def _evaluate(self, node: Any, scope: Scope) -> Any:
        node = self._replacements.get(node, node)
        self.remaining_steps -= 1
        try:
            if (visitor := _VISITORS.get(type(node))) is None:
                raise EvaluationAborted
            value = visitor(self, node, scope)
        except Exception:
            self.failed_node = self.failed_node or node
            raise
        except EvaluationAborted:
            self.unsupported_node = self.unsupported_node or node
            raise
        if self._history is not None:
            self._history.setdefault(node, []).append(copy_value(value))
        return value

    def _visit_Constant(self, node: ast.Constant, scope: Scope) -> Any:
        return node.value

    def _visit_JoinedStr(self, node: ast.JoinedStr, scope: Scope) -> str:
        return self._charge_value("".join(self._evaluate_all(node.values, scope)))

    def _visit_FormattedValue(self, node: ast.FormattedValue, scope: Scope) -> str:
        value = self._evaluate(node.value, scope)
        # Formatting a tensor is slow, and only a name or a key can affect the result.
        return str(value) if isinstance(value, int | str) else ""

    def _visit_Name(self, node: ast.Name, scope: Scope) -> Any:
        if node.id in scope:
            return scope[node.id]
        key = scope[_FUNCTION_KEY], node.id
        if key not in self._global_copies:
            self._global_copies[key] = self._externals.copy_variable(resolve_name(*key))
        return self._global_copies[key]

    def _visit_Attribute(self, node: ast.Attribute, scope: Scope) -> Any:
        if node.attr.startswith("__"):
            raise EvaluationAborted
        owner = self._evaluate(node.value, scope)
        value = getattr(owner, node.attr)
        if isinstance(owner, ModuleType | type | FunctionType):  # these are shared, not copied
            return self._externals.copy_variable(value)
        if inspect.isroutine(value):
            limits.check_callable(value)
        return value

    def _visit_Subscript(self, node: ast.Subscript, scope: Scope) -> Any:
        container = self._evaluate(node.value, scope)
        return self._charge_value(container[self._evaluate(node.slice, scope)])

    def _visit_Slice(self, node: ast.Slice, scope: Scope) -> slice:
        bounds = node.lower, node.upper, node.step
        return slice(*(bound and self._evaluate(bound, scope) for bound in bounds))

    def _evaluate_all(self, nodes: Sequence[ast.expr], scope: Scope) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self._evaluate(node.value, scope)
            else:
                items.append(self._evaluate(node, scope))
        return items

    def _visit_List(self, node: ast.List, scope: Scope) -> list[Any]:
        return self._charge_value(self._evaluate_all(node.elts, scope))

    def _visit_Tuple(self, node: ast.Tuple, scope: Scope) -> tuple[Any, ...]:
        return self._charge_value(tuple(self._evaluate_all(node.elts, scope)))

    def _visit_Set(self, node: ast.Set, scope: Scope) -> set[Any]:
        return self._charge_value(set(self._evaluate_all(node.elts, scope)))

    def _visit_Dict(self, node: ast.Dict, scope: Scope) -> dict[Any, Any]:
        result: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:  # `**value`
                result.update(self._evaluate(value, scope))
            else:
                result.update({self._evaluate(key, scope): self._evaluate(value, scope)})
        return self._charge_value(result)

    def _apply_operator(self, op: ast.AST, left: Any, right: Any, in_place: bool = False) -> Any:
        if type(op) not in _OPERATORS:
            raise EvaluationAborted
        limits.check_operands(left, right)
        if isinstance(op, ast.Pow):
            limits.check_power(left, right)
        elif isinstance(op, ast.Mult):
            limits.check_product(left, right)
        function = _OPERATORS[type(op)]
        if in_place:
            function = getattr(operator, "i" + function.__name__.rstrip("_"))
        return self._charge_value(function(left, right))

    def _visit_BinOp(self, node: ast.BinOp, scope: Scope) -> Any:
        left, right = self._evaluate(node.left, scope), self._evaluate(node.right, scope)
        return self._apply_operator(node.op, left, right)

    def _visit_UnaryOp(self, node: ast.UnaryOp, scope: Scope) -> Any:
        return _OPERATORS[type(node.op)](self._evaluate(node.operand, scope))

    def _visit_Compare(self, node: ast.Compare, scope: Scope) -> Any:
        left, result = self._evaluate(node.left, scope), True
        for op, comparator in zip(node.ops, node.comparators, strict=True):
            if not result:
                break
            right = self._evaluate(comparator, scope)
            left, result = right, self._apply_operator(op, left, right)
        return result

    def _visit_BoolOp(self, node: ast.BoolOp, scope: Scope) -> Any:
        for operand in node.values[:-1]:
            if bool(value := self._evaluate(operand, scope)) == isinstance(node.op, ast.Or):
                return value
        return self._evaluate(node.values[-1], scope)

    def _visit_IfExp(self, node: ast.IfExp, scope: Scope) -> Any:
        return self._evaluate(node.body if self._evaluate(node.test, scope) else node.orelse, scope)

    def _visit_NamedExpr(self, node: ast.NamedExpr, scope: Scope) -> Any:
        scope[node.target.id] = self._evaluate(node.value, scope)
        return scope[node.target.id]

    _visit_Lambda = _define_function

    def _visit_Call(self, node: ast.Call, scope: Scope) -> Any:
        function, arguments = self._evaluate(node.func, scope), self._evaluate_all(node.args, scope)
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self._evaluate(keyword.value, scope)
            keywords.update({keyword.arg: value} if keyword.arg else value)
        limits.check_call(function, arguments, keywords)
        self._charge_steps(_COST_OF_LAYER * isinstance(function, nn.Module))
        return self._charge_value(function(*arguments, **keywords))

    def _iter_scopes(self, loops: Sequence[ast.comprehension], scope: Scope) -> Iterator[Scope]:
        for item in self._evaluate(loops[0].iter, scope):
            self._charge_steps(1)
            self._assign(loops[0].target, item, scope)
            if all(self._evaluate(test, scope) for test in loops[0].ifs):
                yield from self._iter_scopes(loops[1:], scope) if loops[1:] else [scope]

    def _visit_ListComp(self, node: Any, scope: Scope) -> list[Any]:
        scopes = self._iter_scopes(node.generators, dict(scope))
        return self._charge_value([self._evaluate(node.elt, inner) for inner in scopes])

    def _visit_GeneratorExp(self, node: ast.GeneratorExp, scope: Scope) -> Iterator[Any]:
        return iter(self._visit_ListComp(node, scope))

    def _visit_SetComp(self, node: ast.SetComp, scope: Scope) -> set[Any]:
        return set(self._visit_ListComp(node, scope))

    def _visit_DictComp(self, node: ast.DictComp, scope: Scope) -> dict[Any, Any]:
        scopes = self._iter_scopes(node.generators, dict(scope))
        items = {self._evaluate(node.key, x): self._evaluate(node.value, x) for x in scopes}
        return self._charge_value(items)

    # Statements

    def _run_block(self, statements: Sequence[ast.stmt], scope: Scope) -> None:
        for statement in statements:
            if statement not in self._skipped_statements:
                self._evaluate(statement, scope)

    def _assign(self, target: Any, value: Any, scope: Scope) -> None:
        target = self._replacements.get(target, target)
        if isinstance(target, ast.Name):
            scope[target.id] = value
        elif isinstance(target, ast.Starred):
            self._assign(target.value, value, scope)
        elif isinstance(target, ast.Subscript):
            self._evaluate(target.value, scope)[self._evaluate(target.slice, scope)] = value
        elif isinstance(target, ast.Attribute):
            owner = self._evaluate(target.value, scope)
            if not isinstance(owner, Tensor | nn.Module | SimpleNamespace):
                raise EvaluationAborted  # it may be shared with the notebook
            setattr(owner, target.attr, value)
        elif isinstance(target, ast.Tuple | ast.List):
            items, targets = list(value), target.elts
            for index, element in enumerate(targets):
                if isinstance(element, ast.Starred):
                    star_slice = slice(index, len(items) - (len(targets) - index - 1))
                    items[star_slice] = [items[star_slice]]
            for element, item in list(zip(targets, items, strict=True)):
                self._assign(element, item, scope)
        else:
            raise EvaluationAborted

    def _visit_Assign(self, node: ast.Assign, scope: Scope) -> None:
        value = self._evaluate(node.value, scope)
        for target in node.targets:
            self._assign(target, value, scope)

    def _visit_AnnAssign(self, node: ast.AnnAssign, scope: Scope) -> None:
        if node.value:
            self._assign(node.target, self._evaluate(node.value, scope), scope)

    def _visit_AugAssign(self, node: ast.AugAssign, scope: Scope) -> None:
        old, new = self._evaluate(node.target, scope), self._evaluate(node.value, scope)
        self._assign(node.target, self._apply_operator(node.op, old, new, in_place=True), scope)

    def _visit_Expr(self, node: ast.Expr, scope: Scope) -> None:
        self._evaluate(node.value, scope)

    def _visit_Pass(self, node: ast.Pass, scope: Scope) -> None:
        pass

    # A global or nonlocal name is assigned in the local scope, and so never changes the notebook.
    _visit_Global = _visit_Nonlocal = _visit_Pass

    def _visit_Delete(self, node: ast.Delete, scope: Scope) -> None:
        for target in node.targets:
            if isinstance(target, ast.Name):
                del scope[target.id]
            elif isinstance(target, ast.Subscript):
                del self._evaluate(target.value, scope)[self._evaluate(target.slice, scope)]
            else:
                raise EvaluationAborted

    def _visit_Raise(self, node: ast.Raise, scope: Scope) -> None:
        error = node.exc and self._evaluate(node.exc, scope)
        error = error() if isinstance(error, type) else error
        raise error if isinstance(error, Exception) else EvaluationAborted

    def _visit_Try(self, node: ast.Try, scope: Scope) -> None:
        try:
            self._run_block(node.body, scope)
        except Exception as error:
            self._handle_error(node.handlers, error, scope)
        else:
            self._run_block(node.orelse, scope)
        finally:
            self._run_block(node.finalbody, scope)

    def _handle_error(
        self, handlers: list[ast.ExceptHandler], error: Exception, scope: Scope
    ) -> None:
        for handler in handlers:
            if not handler.type or isinstance(error, self._evaluate(handler.type, scope)):
                if not self._replacements:
                    self._entered_handlers.add(handler)
                elif handler not in self._entered_handlers:
                    raise EvaluationAborted  # breaking the `try` block is not a repair
                self.failed_node = None
                if handler.name:
                    scope[handler.name] = error
                return self._run_block(handler.body, scope)
        raise error

    def _visit_Match(self, node: ast.Match, scope: Scope) -> None:
        evaluate = partial(self._evaluate, scope=scope)
        subject = evaluate(node.subject)
        for case in node.cases:
            bindings: Scope = {}
            if match_pattern(case.pattern, subject, bindings, evaluate):
                scope.update(bindings)
                if not case.guard or evaluate(case.guard):
                    return self._run_block(case.body, scope)
        return None

    def _visit_Assert(self, node: ast.Assert, scope: Scope) -> None:
        if not self._evaluate(node.test, scope):
            raise AssertionError

    def _visit_Return(self, node: ast.Return, scope: Scope) -> None:
        raise _ControlFlow(ast.Return, node.value and self._evaluate(node.value, scope))

    def _visit_Break(self, node: ast.Break | ast.Continue, scope: Scope) -> None:
        raise _ControlFlow(type(node))

    _visit_Continue = _visit_Break

    def _visit_If(self, node: ast.If, scope: Scope) -> None:
        self._run_block(node.body if self._evaluate(node.test, scope) else node.orelse, scope)

    def _run_loop(self, node: ast.For | ast.While, iterations: Iterator[Any], scope: Scope) -> None:
        for _iteration in iterations:
            self._charge_steps(1)
            try:
                self._run_block(node.body, scope)
            except _ControlFlow as jump:
                if jump.node_type is ast.Return:
                    raise
                if jump.node_type is ast.Break:
                    return
        self._run_block(node.orelse, scope)

    def _visit_For(self, node: ast.For, scope: Scope) -> None:
        loop = ast.comprehension(node.target, node.iter, [], 0)
        self._run_loop(node, self._iter_scopes([loop], scope), scope)

    def _visit_While(self, node: ast.While, scope: Scope) -> None:
        self._run_loop(node, iter(lambda: bool(self._evaluate(node.test, scope)), False), scope)

    def _visit_With(self, node: ast.With, scope: Scope) -> None:
        with ExitStack() as stack:
            for item in node.items:
                value = stack.enter_context(self._evaluate(item.context_expr, scope))
                if item.optional_vars:
                    self._assign(item.optional_vars, value, scope)
            self._run_block(node.body, scope)

    def _visit_FunctionDef(self, node: ast.FunctionDef, scope: Scope) -> None:
        function = self._define_function(node, scope)
        for decorator in reversed(node.decorator_list):
            function = self._evaluate(decorator, scope)(function)
        scope[node.name] = function

    # The answer's real calls have already imported these modules, so nothing is imported here.

    def _visit_Import(self, node: ast.Import, scope: Scope) -> None:
        for alias in node.names:
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            scope[alias.asname or name] = sys.modules[name]

    def _visit_ImportFrom(self, node: ast.ImportFrom, scope: Scope) -> None:
        for alias in node.names:
            value = getattr(sys.modules[node.module or ""], alias.name)
            scope[alias.asname or alias.name] = self._externals.copy_variable(value)


_VISITORS: dict[type, Callable[..., Any]] = {
    getattr(ast, name.removeprefix("_visit_")): method
    for name, method in vars(Interpreter).items()
    if name.startswith("_visit_")
}
