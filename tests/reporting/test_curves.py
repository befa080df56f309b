import numpy as np
import pytest
from PIL import Image

from distributed.reporting.plots import curves
from distributed.reporting.plots import style as plot_style

HEADER = "env_steps,time_s,train/return,eval/return,loss/policy,speed/steps_per_s\n"
COLORS = {
    "training": plot_style.BLUE,
    "evaluation": plot_style.ORANGE,
    "loss": plot_style.PURPLE,
    "speed": plot_style.GREEN,
}
MANY = "".join(f"{step},1,{step % 700},,,\n" for step in range(3000))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("content", "drawn"),
    [
        (None, set()),
        (HEADER, set()),
        (HEADER + "10,1,5,6,0.1,100\n", set(COLORS)),
        (HEADER + "10,1,nan,inf,0.1,\n20,2,,,0.2,\n30,3,5,6", {"loss"}),
        (HEADER + MANY, {"training"}),
        ("env_steps,time_s,eval/return\n5,1,3\n", {"evaluation"}),
    ],
    ids=["no file", "no rows", "one row", "damaged", "many rows", "absent columns"],
)
def test_what_the_table_holds_is_drawn(tmp_path, content, drawn):
    if content is not None:
        (tmp_path / "metrics.csv").write_text(content)
    curves.draw_curves(tmp_path, r"no $\maths$ 倒立")
    with Image.open(tmp_path / "curves.png") as image:
        pixels = np.asarray(image.convert("RGB"))
    found = {
        name
        for name, color in COLORS.items()
        if (pixels == list(bytes.fromhex(color[1:]))).all(axis=-1).any()
    }
    assert found == drawn


@pytest.fixture
def panels(tmp_path, monkeypatch):
    """Draws columns over the steps 1, 2, ..., and returns each panel's title and line colours."""

    def panels(columns, info_metrics=()):
        rows = enumerate(zip(*columns.values(), strict=True), 1)
        lines = [",".join(map(str, [step, 0, *values])) for step, values in rows]
        header = ",".join(["env_steps", "time_s", *columns])
        (tmp_path / "metrics.csv").write_text("\n".join([header, *lines, ""]))
        figures = []
        monkeypatch.setattr(curves.style, "write_png", lambda figure, _: figures.append(figure))
        curves.draw_curves(tmp_path, "Title", info_metrics)
        return [
            (axes.get_title("left"), [line.get_color() for line in axes.lines])
            for axes in figures[0].axes
            if axes.lines
        ]

    return panels


@pytest.mark.parametrize(
    ("training", "evaluation", "is_shared"),
    [
        ([20, 100, 250], [600, 1400, 2800], False),
        ([2000, 2400, 2800], [200, 220, 250], False),
        ([20, 200, 480], [500, 500, 500], True),
        ([-1400, -700, -160], ["", "", -140], True),
        ([-190, -80, -6], ["", "", -170], True),
        ([0, 0, 0], [0, 0, 1], True),
    ],
    ids=[
        "scaled rewards",
        "scaled scores",
        "greedy is ahead",
        "one late score",
        "near zero",
        "all zero",
    ],
)
def test_evaluation_has_its_own_axis_only_on_another_scale(panels, training, evaluation, is_shared):
    drawn = panels({"train/return": training, "eval/return": evaluation})
    blue, orange = plot_style.BLUE, plot_style.ORANGE
    shared, apart = [("Return", [blue, orange])], [("Return", [blue]), ("", [orange])]
    assert drawn == (shared if is_shared else apart)


def test_each_info_metric_with_values_has_a_panel(panels):
    columns = {"train/flag": [0, 1], "eval/flag": [1, 1], "eval/$x": [1, 2], "train/other": [1, 2]}
    assert panels(columns, ["flag", "never", "$x"]) == [
        ("flag", [plot_style.BLUE, plot_style.ORANGE]),
        ("$x", [plot_style.ORANGE]),
    ]


@pytest.mark.parametrize(
    ("settings", "title"),
    [
        (("ppo", "CartPole-v1", None, {}), "PPO on CartPole-v1"),
        (("ppo", "distributed.envs.mario:make", None, {}), "PPO on Super Mario Bros. 1-1"),
        (("dqn", "distributed.envs.atari:make", None, {"game": "Pong"}), "DQN on Pong"),
        (("sac", "my.package:Maze-v0", None, None), "SAC on Maze-v0"),
        (("ppo", "mpe2.simple_spread_v4:parallel_env", None, {}), "PPO on simple_spread_v4"),
        (("my.a2c:A2CBuilder", None, "/builds/Chase.x86_64", {}), "A2C on Chase"),
        (("tf_agents", "my.envs:Maze", None, {}), "TF-Agents on Maze"),
    ],
)
def test_the_title_names_the_algorithm_and_the_task(settings, title):
    assert plot_style.run_title(*settings) == title


def test_diagnostics_have_panels_and_entropy_is_not_drawn_as_a_loss(panels):
    names = "ppo/approx_kl", "ppo/explained_variance", "loss/entropy", "loss/policy"
    titles = [title for title, _ in panels(dict.fromkeys((*names, "speed/steps_per_s"), (1, 2)))]
    assert titles[:3] == ["KL of an update", "Explained variance", "Entropy"]
    assert titles[3:] == ["Policy loss", "Steps per second"]
