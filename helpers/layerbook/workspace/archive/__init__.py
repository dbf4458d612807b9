"""A workspace as one zip file: a backup to restore elsewhere, or a submission to grade."""

from layerbook.workspace.archive.packing import pack_backup, pack_submission
from layerbook.workspace.archive.restoring import restore_archive
from layerbook.workspace.archive.zip_format import MANIFEST_NAME

__all__ = ["MANIFEST_NAME", "pack_backup", "pack_submission", "restore_archive"]
