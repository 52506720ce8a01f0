"""Shortest routes in a kitchen, where a move always turns the cook and advances it only onto floor."""

from collections import deque
from collections.abc import Container, Mapping
from typing import NamedTuple


class Route(NamedTuple):
    """A shortest way to face a cell. Routes compare by `step_count` first."""

    step_count: int
    next_action: int


def find_routes(
    floor_cells: Container[int], strides: Mapping[int, int], cell: int, direction: int, arrival_action: int
) -> dict[int, Route]:
    """Return the shortest route to each non-floor cell that a cook can face, nearest first.

    Args:
        floor_cells: The cells that the cook can stand on.
        strides: For each move action, the index offset to the adjacent cell. Earlier actions win ties.
        cell: The cook's cell.
        direction: The move action whose direction the cook faces.
        arrival_action: The `next_action` of the route to the cell that the cook already faces.
    """
    pose_routes = {(cell, direction): Route(0, arrival_action)}
    queue = deque(pose_routes)
    routes: dict[int, Route] = {}
    while queue:
        cell, direction = queue.popleft()
        route = pose_routes[cell, direction]
        if (front_cell := cell + strides[direction]) not in floor_cells:
            routes.setdefault(front_cell, route)
        for action, stride in strides.items():
            pose = (cell + stride if cell + stride in floor_cells else cell, action)
            if pose not in pose_routes:
                pose_routes[pose] = Route(
                    route.step_count + 1, route.next_action if route.step_count else action
                )
                queue.append(pose)
    return routes
