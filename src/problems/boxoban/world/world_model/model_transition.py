from world_model.model_state import State


def step(state: State, action: int) -> State:
    move = (-state.width, state.width, -1, 1)[action]
    player, boxes, reward = state.player + move, state.boxes, -0.1
    if boxes >> player & 1 and not (state.walls | boxes) >> player + move & 1:
        boxes ^= 1 << player | 1 << player + move
        reward += (state.goals >> player + move & 1) - (state.goals >> player & 1)
        reward += 10 if boxes == boxes & state.goals else 0
    elif (state.walls | boxes) >> player & 1:
        player = state.player
    return State(state.width, state.height, state.walls, state.goals, boxes, player, reward)
