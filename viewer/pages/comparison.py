"""Comparison: what `playfield report` says, for the selected runs."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Response
from fastapi.responses import JSONResponse

from harness import Comparison, compare
from viewer.places import Selection, SelectionInUrl

router = APIRouter()


def _compared(
    selection: SelectionInUrl,
    metric: str = "solve_rate",
    aggregate: str = "mean",
    unfinished: bool = False,
    baseline: str = "",
    by: str = "settings",
) -> Comparison:
    return compare(selection.runs, metric, aggregate, unfinished and metric == "solve_rate", baseline or None, by)


ComparisonInUrl = Annotated[Comparison, Depends(_compared)]


@router.get("/comparison")
def comparison(selection: SelectionInUrl, compared: ComparisonInUrl) -> Response:
    report = _report(selection, compared)
    scores = [number for entry in report["entries"] for number in (entry["value"], *(entry["interval"] or ()))]
    gaps = [number for pair in report["pairs"] for number in (pair["difference"], *(pair["interval"] or ()))]
    widest = max((abs(gap) for gap in gaps if gap is not None), default=0) or 1
    return selection.render(
        "Comparison",
        "comparison.html",
        report=report,
        kinds=Comparison,
        scale=(0, 1) if report["is_rate"] else _span(scores),
        gap_scale=(-widest, widest),
    )


def _report(selection: Selection, compared: Comparison) -> dict[str, Any]:
    report = compared.as_dict()
    if len(selection.runs) < len(selection.in_folder):
        # Leaving runs out of the table must not leave out that they looked at the test list.
        tasks = {f"{task['problem']}/{task['task']}" for task in report["tasks"]}
        played = compare(selection.in_folder).as_dict(pairs=False)["test_lists"]
        report["test_lists"] = [one for one in played if one["task"] in tasks]
    return report


def _span(values: list[Any]) -> tuple[float, float]:
    known = [0, *(value for value in values if value is not None)]
    return min(known), max(known) if max(known) > min(known) else 1


@router.get("/comparison.csv")
def as_csv(compared: ComparisonInUrl) -> Response:
    headers = {"content-disposition": 'attachment; filename="comparison.csv"'}
    return Response(compared.as_csv(), media_type="text/csv", headers=headers)


@router.get("/comparison.json")
def as_json(selection: SelectionInUrl, compared: ComparisonInUrl) -> Response:
    return JSONResponse(
        _report(selection, compared), headers={"content-disposition": 'attachment; filename="comparison.json"'}
    )
