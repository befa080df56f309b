"""A run whose environment needs secrets leaves none of them behind."""

import json

from tests.support.commands import NO_VIDEO
from tests.support.guarded_service import ENV, KEY

PASSWORD = "hunter2"


def test_no_file_holds_a_secret_and_a_placeholder_serves_resume_and_play(desk, monkeypatch):
    literal = {"api_key": KEY, "dsn": f"postgres://me:{PASSWORD}@db.invalid/x"}
    flags = [f"--env={ENV}", "--collectors=1", "--n_steps=256", "--eval_episodes=1", NO_VIDEO]
    flags += [f"--gin_bindings=import {ENV.partition(':')[0]}", "--wandb_project=p"]
    flags += ["--gin_bindings=Tracking.wandb_offline = True", "--eval_freq=0"]
    desk.train(*flags, f"--env_kwargs={json.dumps(literal)}", "--total_timesteps=256")
    assert "Give the value again" in desk.rollcast("play", "--root_dir=run", status=2)

    monkeypatch.setenv("SIM_KEY", KEY)
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    referring = {
        "api_key": "${env:SIM_KEY}",
        "dsn": "postgres://me:${env:DB_PASSWORD}@db.invalid/x",
    }
    desk.train("--resume", f"--env_kwargs={json.dumps(referring)}", "--total_timesteps=512")
    assert desk.play()["policy_env_steps"] in (256, 512)

    assert "connecting to postgres://<hidden>@" in (desk.run / "logs/collector-0.log").read_text()
    for path, content in desk.contents().items():
        for secret in (KEY, PASSWORD):
            assert secret.encode() not in (content or b""), path
