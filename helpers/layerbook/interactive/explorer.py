"""An explorer: a set of controls, and a pure function from their values to HTML."""

import asyncio
import math
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any
from uuid import uuid4

import ipywidgets as widgets
from markupsafe import Markup

from layerbook.i18n import _
from layerbook.interactive import control_widgets, prefetch, widget_display
from layerbook.interactive.controls import Control, Grid
from layerbook.views.colors import GRADIENT
from layerbook.views.markup import (
    format_html,
    render_card,
    render_column,
    render_preformatted,
    render_prose,
    render_row,
    render_titled,
)
from layerbook.views.matrix import render_matrix
from layerbook.views.notebook_output import render_frame, render_static

_ARIA_SCRIPT = (Path(__file__).parent / "labels.js").read_text(encoding="utf-8")


class Explorer:
    def __init__(
        self, title: str, view: Callable[..., Markup], *, trained: bool = False, **controls: Control
    ) -> None:
        """`view` takes one keyword for each of `controls`. `trained`: see `render_static`."""
        self.title, self.view, self.trained, self.controls = title, view, trained, controls

    def get_initial_state(self) -> dict[str, Any]:
        """Return the initial value of each control, by name."""
        return {name: control.start for name, control in self.controls.items()}

    def _render_heading(self) -> Markup:
        return format_html('<b style="font-size:16px">{}</b>', render_prose(self.title))

    def render_grids(self, state: dict[str, Any]) -> Markup:
        """Return the values of the `Grid` controls in `state`, for a page that cannot edit them."""
        grids = [
            render_titled(control.label, render_matrix(state[name], "", control.color))
            for name, control in self.controls.items()
            if isinstance(control, Grid)
        ]
        return render_row(*grids, align="flex-start", gap=24) if grids else Markup()

    def render_static(self) -> Markup:
        """Return the initial frame for a saved notebook. nbval skips it if `trained` is set."""
        settings = [
            f"{control.label}: {control.describe(control.start)}"
            for control in self.controls.values()
            if not isinstance(control, Grid)
        ]
        note = " · ".join([*settings, _("Run this cell to get the controls.")])
        return render_static(
            render_column(
                self._render_heading(),
                format_html('<span style="font-size:13px">{}</span>', note),
                self.render_grids(self.get_initial_state()),
                self.view(**self.get_initial_state()),
            ),
            trained=self.trained,
        )

    def _render_frame(self, state: dict[str, Any]) -> str:
        try:
            return render_frame(self.view(**state))
        except Exception as error:  # ipywidgets would not display a callback's exception
            message = _("This picture could not be drawn:")
            return render_frame(
                render_card(
                    message + render_preformatted(f"{type(error).__name__}: {error}"), GRADIENT
                )
            )

    def create_widget(self) -> Any:
        """Return a panel with the controls and the frame for their current values."""
        state = self.get_initial_state()
        output = widgets.HTML().add_class("lb-view")
        prefetched = widgets.HTML().add_class("lb-ahead")
        classes = {name: f"lb-{output.model_id}-{name}" for name in self.controls}
        frame_cache: dict[str, str] = {}  # frames of the last update, which the next one may reuse
        last_draw_time = -math.inf
        idle_timer: asyncio.TimerHandle | None = None

        def draw(prefetch_names: Collection[str]) -> None:
            previous_cache = frame_cache.copy()
            frame_cache.clear()

            def get_frame(change: dict[str, Any]) -> str:
                key = repr(state | change)
                frame_cache[key] = previous_cache.get(key) or self._render_frame(state | change)
                return frame_cache[key]

            output.value = get_frame({})
            frames = {
                classes[name]: {
                    selector: get_frame({name: value}) if name in prefetch_names else ""
                    for selector, value in prefetch.get_adjacent_values(
                        control, state[name]
                    ).items()
                }
                for name, control in self.controls.items()
            }
            prefetched.value = prefetch.render_prefetched_frames(frames, uuid4().hex)

        def update(name: str, value: Any) -> None:
            nonlocal last_draw_time, idle_timer
            state[name] = value
            draw(() if monotonic() - last_draw_time < prefetch.DRAG_INTERVAL_SECONDS else (name,))
            last_draw_time = monotonic()
            if idle_timer:
                idle_timer.cancel()
            with suppress(RuntimeError):  # no event loop outside a kernel
                idle_timer = asyncio.get_running_loop().call_later(
                    prefetch.IDLE_DELAY_SECONDS, draw, self.controls
                )

        draw(self.controls)
        controls = [
            control_widgets.create_control_widget(control, partial(update, name)).add_class(
                classes[name]
            )
            for name, control in self.controls.items()
        ]
        heading = widgets.HTML(self._render_heading()).add_class("lb-heading")
        return widget_display.create_panel(
            heading, widgets.Box(controls).add_class("lb-controls"), prefetched, output
        )

    def __repr__(self) -> str:
        return self.title

    def _ipython_display_(self) -> None:
        static_html = self.render_static()  # first, so that invalid arguments raise in the cell
        widget_display.show(
            self.create_widget(),
            static_html,
            self.title,
            Markup(f"<script>{_ARIA_SCRIPT}</script>"),
        )
