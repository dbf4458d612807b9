"""`FailureContext`: the operation, module, source line and arguments at which a run raised."""

import re
import traceback
from functools import partial
from typing import Any

from layerbook.diagnostics.finding import Finding, create_finding
from layerbook.diagnostics.model_runner import ModelRunner
from layerbook.diagnostics.operation_graph import Op
from layerbook.diagnostics.tracer import find_error_line, is_user_frame
from layerbook.model_analysis.tensor_tree import iter_tensors


class FailureContext:
    def __init__(self, runner: ModelRunner) -> None:
        self.trace, self.batch, self.runner = runner.trace, runner.batch, runner
        assert self.trace.error
        self.error, self.message = self.trace.error, str(self.trace.error)
        self.op, self.call = self.trace.failed_op, self.trace.failed_call
        self.module: Any = self.call.module if self.call else None
        self.frames = list(traceback.walk_tb(self.error.__traceback__))
        self.line = find_error_line(self.error)
        self.in_builtin_layer = bool(self.call and self.call.is_builtin)
        if self.call and self.in_builtin_layer:
            self.arguments = [*self.call.args, *self.call.kwargs.values()]
        elif self.op:
            self.arguments = [*self.op.args, *self.op.kwargs.values()]
        elif self.line:
            frames = [frame for frame, _number in self.frames if is_user_frame(frame)]
            variables = frames[-1].f_locals
            names = re.findall(r"\w+", self.line.text) or variables
            self.arguments = [variables[name] for name in names if name in variables]
        else:
            self.arguments = []
        self.values = [self.trace.get_value(tensor) for tensor in iter_tensors(self.arguments)]
        if self.op and not self.in_builtin_layer:
            self.values = self.op.inputs

    def get_frame_locals(self, function: str) -> dict[str, Any]:
        """Return the local variables of `function`, or {} if it is not in the traceback."""
        return next((f.f_locals for f, _n in self.frames if f.f_code.co_name == function), {})

    def create_finding(
        self, observation: str, cause: str, fix: str, code: str, lab: str, layer: Op | None = None
    ) -> Finding:
        """Call `finding.create_finding` with the location and exception of this failure."""
        value = next((value for value in self.values if value.from_batch), None)
        origin, line, error = self.op or self.call, self.line, self.error
        create = partial(create_finding, layer=layer, input_value=value, line=line, error=error)
        return create(origin, observation, cause, fix, code, lab)
