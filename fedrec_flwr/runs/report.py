"""report.html"""

from pathlib import Path

from fedrec_flwr.runs.folder import RunFolder


def write_report(folder: RunFolder) -> Path:
    return folder.report_file
