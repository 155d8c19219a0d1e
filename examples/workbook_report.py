"""From a messy workbook to a chart and a report. Needs pandas, openpyxl, matplotlib and python-docx."""

import csv
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from openpyxl import Workbook

from ferrule import CodeAgent, Model

TASK = """sales.xlsx was typed by hand, so look at its cells before you add anything up.
Draw the revenue of each region as revenue.png. Write report.docx, with that chart and what you had to clean."""


@dataclass
class Report:
    revenue_by_region: dict[str, float]
    document: Path


def write_messy_workbook(path: Path) -> None:
    """sales.csv with a title, gaps, a total, regions spelled in three ways, and some amounts as text."""
    header, *rows = csv.reader(Path(__file__).with_name("sales.csv").read_text().splitlines())
    workbook = Workbook()
    sheet = workbook.worksheets[0]
    for line in (["Sales, 2026"], [], [name.title() for name in header]):
        sheet.append(line)
    for number, (date, region, product, units, revenue) in enumerate(rows):
        spelling = (region, region.upper(), f"{region.title()} ")[number % 3]
        sheet.append([date, spelling, product, int(units), f"€ {revenue}" if number % 4 == 0 else int(revenue)])
        if number % 15 == 14:
            sheet.append([])
    sheet.append(["Total", None, None, None, sum(int(row[-1]) for row in rows)])
    workbook.save(path)


def main(model: Model | str, output_dir: Path) -> Report:
    with tempfile.TemporaryDirectory() as inputs:
        write_messy_workbook(Path(inputs, "sales.xlsx"))
        with CodeAgent(model=model, workspace=inputs, output_dir=output_dir) as agent:
            report: Report = agent.run(TASK, output_type=Report)
    return report


if __name__ == "__main__":
    print(main(os.environ.get("FERRULE_MODEL", "local"), Path("ferrule-output")))
