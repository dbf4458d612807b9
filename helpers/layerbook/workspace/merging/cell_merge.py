"""Three-way merge of a single cell."""

from dataclasses import dataclass, field, replace
from typing import Any

from layerbook.i18n import Message
from layerbook.notebook_format.symbols import analyze_source
from layerbook.workspace.merging import notices
from layerbook.workspace.merging.line_merge import merge_lines
from layerbook.workspace.merging.notebook import CODE, MARKDOWN, RAW, Attachments, Cell

MAY_FAIL_TAG = "raises-exception"  # Run All continues after an error in a cell with this tag


@dataclass(frozen=True)
class MergeResult:
    upstream: Cell | None = None  # contains none of the learner's text
    local: Cell | None = None  # goes below `upstream`
    sentences: list[Message] = field(default_factory=list)  # of the notice above `local`
    quoted: Cell | None = None  # shown in that notice

    def with_quotation(self, upstream: Cell) -> "MergeResult":
        """Return a copy whose notice says that the answer is kept, and quotes `upstream`."""
        return replace(self, sentences=[notices.ANSWER_KEPT], quoted=upstream)


def merge_metadata(base: Cell, local: Cell, upstream: Cell) -> dict[str, Any]:
    """Return the metadata of `upstream` with the changes from `base` to `local` applied."""
    unset_values: list[object] = [{"slide_type": ""}, {}]  # written by JupyterLab's inspector
    merged = upstream.metadata | {
        key: value
        for key, value in local.metadata.items()
        if value != base.metadata.get(key) and value not in unset_values
    }
    if "tags" in local.metadata:
        tags = dict.fromkeys(upstream.tags + [tag for tag in local.tags if tag not in base.tags])
        merged["tags"] = [tag for tag in tags if tag in local.tags or tag not in base.tags]
    return merged


def is_cell_edited(base: Cell, local: Cell) -> bool:
    """Return whether `local` changes the source, attachments, tags or slide type of `base`."""
    merged = replace(base, metadata=merge_metadata(base, local, base))
    has_same_slide_type = merged.metadata.get("slideshow") == base.metadata.get("slideshow")
    has_same_content = local.has_same_source(base) and base.has_attachments_of(local)
    return not (has_same_content and merged.tags == base.tags and has_same_slide_type)


def find_local_attachments(base: Cell, local: Cell) -> Attachments:
    """Return the attachments that `local` has added to `base` or replaced."""
    return dict(item for item in local.attachments.items() if item not in base.attachments.items())


def deactivate_cell(cell: Cell) -> tuple[Cell, list[Message]]:
    """Return `cell` with no id, and its notice's sentences. Code becomes raw, so it cannot run."""
    if cell.kind != CODE:
        return replace(cell, id=""), []
    return Cell(RAW, cell.text, metadata={"tags": cell.tags}), [notices.NOT_RUN]


def _is_valid_merge(text: str, local: Cell, upstream: Cell, removed_names: set[str]) -> bool:
    """Return False if the merged `text` has a new syntax error or a new undefined name."""
    merged = analyze_source(text)
    if not merged.is_python:
        return not local.symbols.is_python
    return merged.needed <= (local.symbols.needed - removed_names) | upstream.symbols.needed


def merge_exercise(base: Cell, local: Cell, upstream: Cell) -> tuple[str, bool]:
    """Return `merge_lines` of the three cells, or the text of `local` if that result is invalid."""
    text, is_clean = merge_lines(base.text, local.text, upstream.text, is_prose=False)
    is_valid = _is_valid_merge(text, local, upstream, set())
    return (text, is_clean) if is_valid else (local.text, False)


def merge_cell(
    base: Cell | None, local: Cell, upstream: Cell, removed_names: set[str]
) -> MergeResult:
    """Merge `local` and `upstream`, resolving conflicts. `base` is None if it is unknown.

    `removed_names` are the global names that the upstream lesson no longer defines.
    """
    upstream = replace(upstream, metadata=merge_metadata(base or upstream, local, upstream))
    result = replace(local, id=upstream.id, metadata=upstream.metadata)
    attachments = upstream.attachments | find_local_attachments(base or upstream, local)
    if local.has_same_source(upstream) or (base and local.has_same_source(base)):
        return MergeResult(upstream.with_attachments(attachments))
    if base and upstream.has_same_source(base):
        return MergeResult(local=result.with_attachments(attachments))
    if base and local.lines == base.lines:  # only the cell type differs
        return MergeResult(upstream)
    if local.kind == upstream.kind == CODE and (base or upstream).is_exercise:
        if base:
            text, is_clean = merge_exercise(base, local, upstream)
            result = replace(result, text=text)
            if is_clean:
                return MergeResult(local=result, sentences=[notices.COMBINED])
        elif all(line in local.lines or "..." in line for line in upstream.lines):
            return MergeResult(local=result)
        return MergeResult(local=result).with_quotation(upstream)
    if base and local.kind == upstream.kind:
        is_prose = upstream.kind != CODE
        text, is_clean = merge_lines(base.text, local.text, upstream.text, is_prose=is_prose)
        if is_clean and (is_prose or _is_valid_merge(text, local, upstream, removed_names)):
            result = replace(result, text=text).with_attachments(attachments)
            return MergeResult(local=result, sentences=[notices.COMBINED])
    inactive, sentences = deactivate_cell(result)  # it would overwrite what `upstream` defines
    reason = notices.BOTH_KEPT if base else notices.MAY_BE_OLD
    return MergeResult(upstream, inactive, [reason, *sentences])


def merge_removed_cell(base: Cell, local: Cell) -> MergeResult:
    """Return what remains of `local` when the upstream lesson has removed `base`."""
    if local.lines == base.lines and base.has_attachments_of(local):
        return MergeResult()
    if local.kind == CODE and base.is_exercise:
        return MergeResult(local=local.with_tag(MAY_FAIL_TAG), sentences=[notices.REMOVED])
    if local.kind == MARKDOWN:
        added_text, is_clean = merge_lines(base.text, local.text, "", is_prose=True)
        local = replace(local, text=added_text) if is_clean and added_text.strip() else local
    inactive, sentences = deactivate_cell(local)
    return MergeResult(local=inactive, sentences=[notices.REMOVED, *sentences])
