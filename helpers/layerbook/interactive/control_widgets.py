"""Turns a declared control into ipywidgets. Uses only what both ipywidgets 7 and 8 have."""

from collections.abc import Callable
from typing import Any

import ipywidgets as widgets
from markupsafe import Markup

from layerbook.i18n import _
from layerbook.interactive.controls import (
    MAX_TEXT_LENGTH,
    Choice,
    Control,
    Grid,
    Slider,
    Steps,
    Switch,
    TextBox,
)
from layerbook.views.colors import to_rgba
from layerbook.views.markup import render_bold

ChangeCallback = Callable[[Any], None]


def _make_label_style() -> dict[str, str]:
    return {"description_width": "initial"}


def _create_slider(control: Slider | Steps, on_change: ChangeCallback) -> Any:
    slider = widgets.SelectionSlider(
        options=[(control.describe(value), value) for value in control.values],
        value=control.start,
        description=control.label,
        style=_make_label_style(),
    )
    slider.observe(lambda change: on_change(change.new), "value")
    return slider


def _create_stepper(control: Steps, on_change: ChangeCallback) -> Any:
    slider = _create_slider(control, on_change)
    button = widgets.Button(description=_("One step"), disabled=control.start == control.last)
    button.on_click(lambda _button: setattr(slider, "value", min(slider.value + 1, control.last)))
    slider.observe(lambda change: setattr(button, "disabled", change.new == control.last), "value")
    return widgets.HBox([slider, button])


def _create_toggle_buttons(control: Choice, on_change: ChangeCallback) -> Any:
    values = list(control.options)
    buttons = widgets.ToggleButtons(
        options=list(control.options.values()), description=control.label, style=_make_label_style()
    )
    buttons.observe(lambda change: on_change(values[change.new]), "index")
    return buttons


def _create_grid(control: Grid, on_change: ChangeCallback) -> Any:
    boxes = [
        [
            widgets.BoundedFloatText(
                value,
                min=-control.limit,
                max=control.limit,
                step=1,
                description=f"{control.label}[{i}, {j}]",
                continuous_update=False,  # a half-typed "-" would otherwise be reset
            )
            for j, value in enumerate(line)
        ]
        for i, line in enumerate(control.start)
    ]
    all_boxes = [box for line in boxes for box in line]
    for box in all_boxes:
        box.observe(lambda _change: on_change([[b.value for b in line] for line in boxes]), "value")
    css_class = f"lb-fill-{control.color[1:]}"
    rule = f".{css_class} input{{background:{to_rgba(control.color, 0.28)}!important}}"
    title = widgets.HTML(Markup(f"<style>{rule}</style>") + render_bold(control.label))
    grid = widgets.GridBox(
        all_boxes, layout={"grid_template_columns": f"repeat({len(boxes[0])},62px)"}
    )
    return widgets.VBox([title, grid.add_class("lb-grid").add_class(css_class)])


def create_control_widget(control: Control, on_change: ChangeCallback) -> Any:
    """Return the widget for `control`. It calls `on_change` with each new value."""
    match control:
        case Slider():
            return _create_slider(control, on_change)
        case Steps():
            return _create_stepper(control, on_change)
        case Choice():
            return _create_toggle_buttons(control, on_change)
        case Grid():
            return _create_grid(control, on_change)
        case Switch():
            switch = widgets.Checkbox(control.start, description=control.label, indent=False)
            switch.observe(lambda change: on_change(change.new), "value")
            return switch
        case TextBox():
            box = widgets.Text(control.start, description=control.label, style=_make_label_style())
            box.observe(lambda change: on_change(change.new[:MAX_TEXT_LENGTH]), "value")
            return box
