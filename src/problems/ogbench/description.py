"""What an agent is told about a task."""

from problems.ogbench import tasks
from problems.ogbench.tasks import Point, Task


def interface(task: Task) -> str:
    return (
        f"`obs.frame` is a list of {task.observation_size} floats, and `obs.info['goal']` is another of the same form, "
        f"fixed for the episode. An action is any list of {tasks.ACTION_SIZE} numbers from -1 to 1; numbers beyond "
        "are clipped. `obs.available_actions` holds only a few examples."
    )


def _point(point: Point) -> str:
    return f"({', '.join(f'{value:g}' for value in point)})"


def _frame_parts(task: Task) -> list[tuple[int, str]]:
    position = f"(position - {_point(tasks.CENTRE)}) * {tasks.POSITION_SCALE}"
    parts = [
        (tasks.JOINT_NUMBERS, "the arm's six joint angles, then their speeds"),
        (3, f"the point between the fingertips: {position}"),
        (2, "the cosine and sine of the gripper's yaw; at yaw 0 the fingers close along y"),
        (1, f"the fingers: 0 open, {tasks.GRIP_SCALE} shut"),
        (1, "the force on the fingers, from 0 to 1"),
    ]
    for cube in range(task.cubes):
        meaning = f"cube {cube}: {position}, a quaternion (w, x, y, z), the cosine and sine of its yaw"
        parts.append((tasks.CUBE_NUMBERS, meaning))
    for button, top in enumerate(task.buttons):
        meaning = f"its state (0 or 1) one-hot, its travel * {tasks.BUTTON_SCALE}, its speed"
        parts.append((tasks.BUTTON_NUMBERS, f"button {button}, whose top is at {_point(top)}: {meaning}"))
    if task.has_furniture:
        parts.append((tasks.SLIDE_NUMBERS, f"the drawer: its slide * {tasks.DRAWER_SCALE}, its speed"))
        parts.append((tasks.SLIDE_NUMBERS, f"the window: its slide * {tasks.WINDOW_SCALE}, its speed"))
    return parts


def _objects(task: Task) -> list[str]:
    facts = []
    if task.cubes:
        facts.append(
            f"A cube has sides of {tasks.CUBE_SIDE:g}. It is in place when its centre is within {tasks.TOLERANCE:g} of "
            "where the goal has that same cube, however it is turned."
        )
    if task.has_furniture:
        facts += [
            "Pressing a button down flips its state. Button 0 locks the drawer and button 1 the window, in state 0. "
            "A button is in place when it has the goal's state.",
            f"The drawer's handle is at {_point(tasks.DRAWER_HANDLE)} when shut, and opens towards +y, which makes "
            f"its slide negative. The window's is at {_point(tasks.WINDOW_HANDLE)}, and opens towards +x. Each is in "
            f"place when its slide is within {tasks.TOLERANCE:g} of the goal's. "
            "The cube's goal may be in the drawer.",
        ]
    elif task.buttons:
        facts.append(
            "Pressing a button down flips its state and those of the buttons beside it in its row and its column. "
            "A button is in place when it has the goal's state."
        )
    return facts


def rules(task: Task) -> str:
    reach = ", ".join(f"{axis} {low:g} to {high:g}" for axis, (low, high) in zip("xyz", tasks.REACH, strict=True))
    facts = [
        *_objects(task),
        "An action is [x, y, z, yaw, fingers], relative to where the gripper is. A value of 1 asks for a move of "
        f"{tasks.STEP_METRES:g}, a turn of {tasks.STEP_RADIANS:g}, or shut fingers (-1: open). A step lasts "
        f"{tasks.STEP_SECONDS:g} s, in which the arm goes only part of the way. It points down, and reaches {reach}.",
        "Reward: 1 for the step that leaves every object in place, which ends the episode; otherwise 0.",
    ]
    table, first = ["| Slice of `frame` | Holds |", "|---|---|"], 0
    for size, meaning in _frame_parts(task):
        table.append(f"| `{first}:{first + size}` | {meaning} |")
        first += size
    return "\n\n".join(
        [
            "You control a robot arm with a gripper. Arrange the objects as they are in `obs.info['goal']`, an "
            f"observation of one of {tasks.GOALS} wanted arrangements; the arm's pose in it does not count. "
            "Lengths are in metres and angles in radians, and z is the height above the table.",
            "\n".join(f"- {fact}" for fact in facts),
            "\n".join(table),
        ]
    )
