"""Renders explorers, questions and exercises as HTML that needs no kernel."""

import json
from string import ascii_uppercase

from markupsafe import Markup
from pygments import highlight  # type: ignore[import-untyped]
from pygments.formatters import HtmlFormatter  # type: ignore[import-untyped]
from pygments.lexers import PythonLexer  # type: ignore[import-untyped]

from layerbook import registry
from layerbook.i18n import Message, _
from layerbook.interactive.controls import Choice, Control, Grid, Slider, Steps, Switch, TextBox
from layerbook.interactive.explorer import Explorer
from layerbook.interactive.question import Question
from layerbook.views import markup
from layerbook.views.colors import INPUT
from layerbook.views.markup import format_html, join_html, render_prose
from tools.build.sources import SourceError
from tools.site.frames import Frames, get_options

_SLIDER = (
    '<label for="{0}">{1}</label><input type="range" id="{0}" min="0" max="{2}" value="{3}"'
    ' aria-valuetext="{4}"><span class="lb-readout" style="width:{5}ch">{4}</span>'
)
_RADIO_BUTTON = '<label><input type="radio" name="{}" value="{}"{}>{}</label>'
_SELECT = '<label for="{0}">{1}</label><select id="{0}">{2}</select>'
# explorer.js enables the fieldset, so the controls stay disabled without JavaScript.
_EXPLORER = (
    '<form class="lb-explorer" autocomplete="off" data-frames="{}" data-narrow-frames="{}"'
    ' data-loading="{}" data-failed="{}"><fieldset disabled><legend>{}</legend>{}</fieldset>'
    '{}<div class="lb-view">{}</div><p class="lb-status" role="status"></p></form>'
)
_CONTROL_NOTES = {
    TextBox: Message("This page offers a few texts. In the notebook you can type your own."),
    Grid: Message("This page offers a few edits. In the notebook you can type any numbers."),
}


def render_note(text: object) -> Markup:
    """Return `text` as a paragraph in the style of a side note."""
    return format_html('<p class="lb-note">{}</p>', text)


def _render_control(control: Control, control_id: str) -> Markup:
    options, label = get_options(control), control.label
    start, labels = options.values.index(control.start), options.labels
    match control:
        case Slider() | Steps():
            maximum, width = len(labels) - 1, max(map(len, labels))
            html = format_html(_SLIDER, control_id, label, maximum, start, labels[start], width)
            if isinstance(control, Steps):
                html += format_html('<button type="button">{}</button>', _("One step"))
        case Choice():
            buttons = (
                format_html(_RADIO_BUTTON, control_id, index, " checked" * (index == start), text)
                for index, text in enumerate(labels)
            )
            template = '<div role="radiogroup" aria-label="{0}">{0} {1}</div>'
            html = format_html(template, label, join_html("", buttons))
        case Switch():
            template = '<label><input type="checkbox"{}>{}</label>'
            html = format_html(template, " checked" * start, label)
        case TextBox() | Grid():
            items = (format_html('<option value="{}">{}</option>', *x) for x in enumerate(labels))
            html = format_html(_SELECT, control_id, label, join_html("", items))
    return format_html('<div class="lb-control" data-names="{}">{}</div>', json.dumps(labels), html)


def render_explorer(explorer: Explorer, frames: Frames, name: str) -> Markup:
    """Return the form for `explorer`, whose `frames` explorer.js loads from the file `name`."""
    controls = (_render_control(x, f"{name}-{key}") for key, x in explorer.controls.items())
    control_types = set(map(type, explorer.controls.values()))
    notes = (render_note(note) for kind, note in _CONTROL_NOTES.items() if kind in control_types)
    initial_frames = (x[frames.initial_index] for x in (frames.wide, frames.narrow) if x)
    return format_html(
        _EXPLORER,
        name,
        f"{name}-narrow" if frames.narrow else name,
        _("Loading the pictures…"),
        _("The other pictures could not be loaded. Move a control to try again."),
        render_prose(explorer.title),
        *(join_html("", parts) for parts in (controls, notes, initial_frames)),
    )


def _render_details(summary: str, body: Markup) -> Markup:
    return format_html("<details><summary>{}</summary>{}</details>", render_prose(summary), body)


def render_question(question: Question) -> Markup:
    """Return the HTML of `question`, in which each option expands to show its feedback."""
    heading = markup.render_card(markup.render_labeled(_("Predict."), question.prompt), INPUT)
    options = (
        _render_details(f"{letter}. {option.text}", option.render_feedback())
        for letter, option in zip(ascii_uppercase, question.options, strict=False)
    )
    return format_html('<div class="lb-question">{}{}</div>', heading, join_html("", options))


def _highlight_code(source: str) -> Markup:
    highlighted = highlight(source, PythonLexer(), HtmlFormatter(nowrap=True)).splitlines()
    template = '<span class="lb-line" style="--indent:{}ch">{}\n</span>'
    lines = (
        format_html(template, len(line) - len(line.lstrip()), Markup(html))
        for line, html in zip(source.splitlines(), highlighted, strict=True)
    )
    return format_html('<div class="highlight"><pre>{}</pre></div>', join_html("", lines))


def render_exercise(name: str) -> Markup:
    """Return the collapsed hints and solution of the exercise `name`."""
    hints = registry.TASKS[name].hints
    if not hints:
        raise SourceError(f"the exercise {name} has no hints")
    note = _("Write yours first, then compare. In the notebook, it is checked for you.")
    parts = [render_note(note)]
    for number, hint in enumerate(hints, 1):
        parts.append(_render_details(f"{_('Hint')} {number}", markup.render_caption(str(hint))))
    solution = _highlight_code(registry.exercise(name).solution().text)
    parts.append(_render_details(_("Solution"), solution))
    return format_html(
        '<div class="lb-exercise" data-name="{}">{}</div>', name, join_html("", parts)
    )
