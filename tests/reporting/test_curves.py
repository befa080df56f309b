import numpy as np
import pytest
from PIL import Image

from distributed.reporting import curves

HEADER = "env_steps,time_s,train/return,eval/return,loss/policy,speed/steps_per_s\n"
COLORS = {
    "training": curves._BLUE,
    "evaluation": curves._ORANGE,
    "loss": curves._PURPLE,
    "speed": curves._GREEN,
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
