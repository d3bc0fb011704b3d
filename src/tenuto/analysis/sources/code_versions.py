"""Keep runs from different versions of the user's env or method code in separate groups."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

from scipy.cluster.hierarchy import DisjointSet

from tenuto.analysis.sources.series import ReportData, Series
from tenuto.runs.record import CodeFingerprint, CodeRole, Record
from tenuto.settings.read import format_variant_name

_LABEL_FIELDS: dict[CodeRole, str] = {"task": "task", "method": "arm"}


def _compute_version(fingerprint: CodeFingerprint) -> str:
    """Return a short hash that does not depend on the files' paths."""
    file_hashes = [*fingerprint.files.values(), *fingerprint.argument_files.values()]
    parts = [fingerprint.name, *sorted(file_hashes)]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:8]


def label_code_versions(runs: Sequence[tuple[Series, Record]], findings: ReportData) -> None:
    """Add `code=HASH` to each task or arm label that several code versions share.

    Versions are equivalent if any run in `runs` accepted a change from one to the other.
    """
    for role, label_field in _LABEL_FIELDS.items():
        equivalent = DisjointSet()
        runs_by_label = defaultdict(list)
        for series, record in runs:
            if fingerprint := record.code_fingerprints.get(role):
                version = _compute_version(fingerprint)
                equivalent.add(version)
                for change in record.code_changes:
                    if change.role == role:
                        equivalent.add(previous := _compute_version(change.previous))
                        equivalent.merge(version, previous)
                runs_by_label[getattr(series, label_field)].append((series, version))
        for label, members in runs_by_label.items():
            if len({equivalent[version] for _, version in members}) > 1:
                for series, version in members:
                    variant = {"code": min(equivalent.subset(version))}
                    setattr(series, label_field, format_variant_name(label, variant))
                findings.notes.append(
                    f"The runs of {label} used different versions of its code, so each version is "
                    "reported separately."
                )
