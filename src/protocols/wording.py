"""What every protocol's prompt says alike."""

from harness import Task


def game(task: Task) -> str:
    informative = task.settings.problem.info_mode == "informative"
    rules = task.problem.describe_rules() if informative else "You are not told the rules. Find them out by playing."
    return f"## The game\n\n{rules}\n\n{task.problem.describe_interface()}"
