"""`layerbook.cost`, and the table that it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup
from torch import nn

from layerbook.i18n import _
from layerbook.model_analysis.cost import LayerCost, measure_layer_costs
from layerbook.views.markup import concatenate, format_html, render_bold
from layerbook.views.matrix import render_table
from layerbook.views.notebook_output import render_static


@dataclass(frozen=True, repr=False)
class CostTable:
    layers: Sequence[LayerCost]

    @property
    def parameters(self) -> int:
        return sum(layer.parameters for layer in self.layers)

    @property
    def macs(self) -> int:
        return sum(layer.macs for layer in self.layers)

    def _format_rows(self) -> list[list[str]]:
        return [
            [_("layer"), _("type"), _("output shape"), _("calls"), _("parameters"), "MACs"],
            *(
                [
                    layer.name or _("(model)"),
                    layer.kind,
                    "" if layer.output_shape is None else str(layer.output_shape),
                    *(f"{count:,}" for count in (layer.calls, layer.parameters, layer.macs)),
                ]
                for layer in self.layers
            ),
            [_("total"), "", "", "", f"{self.parameters:,}", f"{self.macs:,}"],
        ]

    def _format_notes(self) -> list[str]:
        return [
            _(
                "The MACs of {operators} in {layer} are not counted, so the total is too low.",
                operators=", ".join(layer.uncounted),
                layer=layer.name or _("(model)"),
            )
            for layer in self.layers
            if layer.uncounted
        ]

    def __repr__(self) -> str:
        lines = self._format_rows()
        widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
        rows = [
            "  ".join(f"{c:{side}{w}}" for c, side, w in zip(line, "<<<>>>", widths, strict=True))
            for line in lines
        ]
        return "\n".join([*rows, *self._format_notes()])

    def _repr_html_(self) -> Markup:
        header, *lines, total = self._format_rows()
        notes = concatenate(*(format_html("<p>{}</p>", note) for note in self._format_notes()))
        return render_static(
            render_table(header, [*lines, list(map(render_bold, total))], align="lllrrr") + notes
        )


def cost(model: nn.Module, /, *inputs: Any, **keywords: Any) -> CostTable:
    """Count the parameters and multiply-adds of `model`, by running it once in eval mode.

    `inputs` and `keywords` are passed to the model. In the returned table, `.parameters` counts a
    shared weight once, and `.macs` covers the whole batch and every call. The model, its inputs and
    the random state are left unchanged.
    """
    return CostTable(measure_layer_costs(model, inputs, keywords))
