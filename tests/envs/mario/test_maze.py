import pytest

from distributed.envs.mario import make
from distributed.envs.mario.maze import Maze, Place

RUN, LEFT = 3, 6
TOP, POCKET, FLOOR = 64, 128, 176

# The top corridor loops. The way on drops into a pocket, and goes 24 pixels left to the floor.
WRONG = [(0, TOP), (40, TOP), (80, TOP), (200, TOP)]
RIGHT = [(0, TOP), (40, TOP), (48, POCKET), (40, POCKET), (32, POCKET), (24, FLOOR), (400, FLOOR)]


def walk(maze, way):
    """Returns what each move earns, up to the first that is the wrong way."""
    start, *places = (Place(b"", x, y) for x, y in way)
    maze.begin(start)
    earned = []
    for place in places:
        earned.append(maze.move_to(None) + maze.move_to(place))
        if maze.is_wrong_way:
            return [*earned[:-1], "wrong"]
    return earned


def explored(*ways):
    maze = Maze()
    walk(maze, WRONG)
    maze.note_loop()
    for way in ways:
        walk(maze, way)
    return maze


def test_the_way_on_is_paid_where_it_goes_left_and_the_other_is_wrong_from_the_fork():
    maze = explored(RIGHT)
    assert walk(maze, RIGHT) == [0, 0, 8, 8, 8, 0]
    assert walk(maze, WRONG) == [0, "wrong"]


def test_a_way_back_from_far_along_a_corridor_does_not_make_it_right():
    maze = explored(WRONG[::-1], RIGHT)
    assert walk(maze, WRONG) == [0, -40, "wrong"]


def test_a_circle_earns_nothing_even_through_unknown_places():
    maze = explored(RIGHT)
    circle = [(48, POCKET), (32, POCKET), (56, POCKET), (48, POCKET)]
    assert walk(maze, circle) == [16, 0, -16]
    assert walk(maze, circle) == [16, -24, 8]


def test_a_shorter_way_replaces_a_longer_one():
    maze = explored(RIGHT, [(40, TOP), (32, POCKET)])
    assert walk(maze, RIGHT) == [0, -8, 8, 8, 8, 0]


def test_no_way_is_wrong_or_paid_until_one_gets_past_the_loop():
    not_past = [*RIGHT[:-1], (240, FLOOR)]
    maze = explored(not_past)
    assert not any(walk(maze, not_past) + walk(maze, WRONG))


def test_a_stage_that_never_loops_is_left_alone():
    maze = Maze()
    walk(maze, WRONG)
    walk(maze, RIGHT)
    assert not any(walk(maze, RIGHT) + walk(maze, WRONG))


def step_at(env, height, action):
    """Takes a step with Mario held at `height`."""
    with env.game.console.in_use():
        ram = env.game.console.ram
        ram[0x079F] = 10  # A star.
        ram[0x00CE] = height
        ram[0x009F], ram[0x001D], ram[0x0716] = 0, 0, 1  # He stands, and no wall stops him.
    return env.step(action)


def fly_along_the_floor(env, steps):
    """Holds Mario in 4-4's lowest corridor, which is the wrong one, and returns the last step."""
    env.reset(seed=0)
    for _ in range(steps):
        result = step_at(env, FLOOR, RUN)
        if result[2]:
            break
    return result


def test_a_mazes_loop_ends_the_episode_only_where_new_ground_is_paid():
    pytest.importorskip("stable_retro")
    env = make(stages=["4-4"], new_ground=True)
    _, reward, terminated, _, info = fly_along_the_floor(env, 400)
    assert terminated and reward < 0 and env.game.ending == "loop"
    by_the_games_rules = make(stages=["4-4"])
    _, _, terminated, _, own_info = fly_along_the_floor(by_the_games_rules, 400)
    assert not terminated and own_info["raw_return"] > 1.5 * info["raw_return"]


def run_through_4_4(env, height, seed=None):
    """Holds Mario at `height` from the first fork to past its loop, and returns how far he got."""
    env.reset(seed=seed)
    while not env.game.ending and env.game.distance < 1300:
        step_at(env, height if env.game.distance > 300 else FLOOR, RUN)
    return env.game.distance


def test_the_game_ends_at_the_wrong_fork_once_it_is_known_and_a_seed_forgets_it():
    pytest.importorskip("stable_retro")
    env = make(stages=["4-4"], new_ground=True)
    to_the_loop = run_through_4_4(env, FLOOR, seed=0)
    assert 1000 < to_the_loop < 1100
    assert run_through_4_4(env, TOP) >= 1300
    assert 300 < run_through_4_4(env, FLOOR) < 340
    assert env.game.ending == "loop"
    assert run_through_4_4(env, TOP) >= 1300
    assert run_through_4_4(env, FLOOR, seed=0) == to_the_loop


def test_turning_back_from_a_wrong_way_does_not_end_the_episode():
    pytest.importorskip("stable_retro")
    env = make(stages=["4-4"], new_ground=True)
    run_through_4_4(env, FLOOR, seed=0)
    run_through_4_4(env, TOP)
    env.reset()
    while env.game.distance < 600:
        step_at(env, FLOOR if env.game.distance <= 300 else TOP, RUN)
    step_at(env, FLOOR, LEFT)
    assert env.game.maze.is_wrong_way and not env.game.ending
    step_at(env, FLOOR, RUN)
    assert env.game.ending == "loop"


def take_a_detour(env):
    """Returns the rewards for 20 steps back and for 12 on, or None if Mario stalls."""
    env.reset()
    while env.game.distance < 600:
        step_at(env, TOP - 32, RUN)
    rewards = []
    for height, action in [(TOP - 16, LEFT)] * 20 + [(TOP, RUN)] * 12:
        _, reward, _, truncated, _ = step_at(env, height, action)
        if truncated:
            return None
        rewards.append(reward)
    while env.game.distance < 1300:
        step_at(env, TOP, RUN)
    return sum(rewards[:20]), sum(rewards[20:])


def test_the_game_pays_for_a_known_detour_and_for_the_way_on_from_it():
    pytest.importorskip("stable_retro")
    env = make(stages=["4-4"], new_ground=True)
    run_through_4_4(env, FLOOR, seed=0)
    (unknown_back, unknown_on), (back, on) = take_a_detour(env), take_a_detour(env)
    assert back > unknown_back + 30
    assert unknown_on <= 0 and on > 30


def test_a_known_detour_is_no_stall():
    pytest.importorskip("stable_retro")
    explorer = make(stages=["4-4"], new_ground=True)
    run_through_4_4(explorer, FLOOR, seed=0)
    take_a_detour(explorer)
    env = make(stages=["4-4"], new_ground=True, stall_steps=12)
    assert take_a_detour(env) is None
    env.game.maze = explorer.game.maze
    assert take_a_detour(env) is not None


def test_retries_turn_back_further_once_a_stage_has_looped():
    pytest.importorskip("stable_retro")
    env = make(stages=["4-4"], new_ground=True, retry_share=0.9)
    env.reset(seed=0)
    for _ in range(12):
        env.step(RUN)

    def share_at_the_left_edge():
        places = []
        for _ in range(200):
            env.reset()
            places.append(env.game.place(8))
        return sum(bool(place and place.x < 24) for place in places) / len(places)

    before = share_at_the_left_edge()
    env.game.maze.note_loop()
    assert share_at_the_left_edge() > before + 0.1
