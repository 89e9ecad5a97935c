"""What an address points at: a task of a run, or a selection of runs."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Query, Request, Response

from harness import Results, StoredRun, StoredTask, Unreadable
from viewer.addresses import task_url, url
from viewer.rendering import render
from viewer.settings import matches
from viewer.task_data import panels_of


def results_of(request: Request) -> Results:
    results: Results = request.app.state.results
    return results


def find_task(request: Request, run: str, task: str | None = None) -> StoredTask:
    found = results_of(request).run(run)
    if not found.tasks:
        raise Unreadable(f"{found.id}: {found.reason or 'it has no tasks'}")
    return found.task(task or next(iter(found.tasks)))


TaskInUrl = Annotated[StoredTask, Depends(find_task)]


def render_task(request: Request, tab: str, task: StoredTask, template: str = "", /, **context: Any) -> Response:
    names = ("Overview", "Conversation", "Episodes", "Artifacts", "Graphs")
    tabs = [(name, task_url(f"/run/{name.lower()}", task)) for name in names]
    tabs += [(panel.title, task_url("/run/panel", task, name=panel.title)) for panel in panels_of(task) if panel.page]
    tabs.append(("Audit", task_url("/run/audit", task)))
    shared: dict[str, Any] = {
        "task": task,
        "run": task.run,
        "folder": task.run.experiment,
        "live": task.run.state == "running",
    }
    return render(request, template or f"{tab.lower()}.html", tab=tab, tabs=tabs, **(shared | context))


@dataclass
class Selection:
    """The runs of a folder that pass the filters which Runs, Graphs and Comparison share."""

    request: Request
    folder: Annotated[str, Query(alias="in")] = ""
    q: str = ""
    agent: str = ""
    problem: str = ""
    picked: Annotated[list[str] | None, Query(alias="pick")] = None

    def __post_init__(self) -> None:
        self.folder = self.folder.strip("/")
        self.in_folder = results_of(self.request).runs(self.folder)
        if self.folder and not self.in_folder:
            raise Unreadable(f"There are no runs in {self.folder}.")
        self.runs = [run for run in self.in_folder if self._passes(run)]

    def _passes(self, run: StoredRun) -> bool:
        if (self.picked and run.id not in self.picked) or self.agent not in ("", run.label):
            return False
        return self.problem in ("", run.problem) and matches(run, self.q)

    def render(self, tab: str, template: str, /, **context: Any) -> Response:
        query = {"in_": self.folder, "q": self.q, "agent": self.agent, "problem": self.problem, "pick": self.picked}
        paths = {"Runs": "/", "Graphs": "/graphs", "Comparison": "/comparison"}
        return render(
            self.request,
            template,
            tab=tab,
            tabs=[(name, url(path, **query)) for name, path in paths.items()],
            selection=self,
            folder=self.folder,
            agents=sorted({run.label for run in self.in_folder if run.agent}),
            problems=sorted({run.problem for run in self.in_folder if run.problem}),
            **context,
        )


SelectionInUrl = Annotated[Selection, Depends()]
