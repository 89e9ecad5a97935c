"""Comparison: what `playfield report` says, for the selected runs."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Response
from fastapi.responses import JSONResponse

from harness import Comparison, compare
from viewer.places import SelectionInUrl

router = APIRouter()


def _compared(
    selection: SelectionInUrl,
    metric: str = "solve_rate",
    aggregate: str = "mean",
    unfinished: bool = False,
    baseline: str = "",
    by: str = "settings",
) -> Comparison:
    counts_zeros = unfinished and metric == "solve_rate"
    return compare(selection.runs, metric, aggregate, counts_zeros, baseline or None, by, among=selection.in_folder)


ComparisonInUrl = Annotated[Comparison, Depends(_compared)]


@router.get("/comparison")
def comparison(selection: SelectionInUrl, compared: ComparisonInUrl) -> Response:
    report = compared.as_dict()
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


def _span(values: list[Any]) -> tuple[float, float]:
    known = [0, *(value for value in values if value is not None)]
    return min(known), max(known) if max(known) > min(known) else 1


@router.get("/comparison.csv")
def as_csv(compared: ComparisonInUrl) -> Response:
    headers = {"content-disposition": 'attachment; filename="comparison.csv"'}
    return Response(compared.as_csv(), media_type="text/csv", headers=headers)


@router.get("/comparison.json")
def as_json(compared: ComparisonInUrl) -> Response:
    return JSONResponse(compared.as_dict(), headers={"content-disposition": 'attachment; filename="comparison.json"'})
