"""What a frozen net's last pass ran."""

from __future__ import annotations

from pycaffe_lite.backend.base import Job


class Report(list[Job]):
    """A list of jobs, which prints as a table."""

    def __str__(self) -> str:
        rows = [("layer", "algorithm", "layout", "ms")]
        rows += [(*job[:3], f"{job.milliseconds:.3f}") for job in self]
        rows.append(("total", "", "", f"{sum(job.milliseconds for job in self):.3f}"))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        line = "{:{}}  {:{}}  {:{}}  {:>{}}"
        return "\n".join(
            line.format(*(part for pair in zip(row, widths, strict=True) for part in pair))
            for row in rows
        )
