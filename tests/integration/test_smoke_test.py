def test_the_smoke_test_passes_and_leaves_nothing(desk):
    assert desk.rollcast("smoke_test").endswith("The smoke test passed.\n")
    assert desk.contents() == {}


def test_it_exits_with_1_when_it_cannot_run(desk):
    (desk.folder / "file").touch()
    assert "The smoke test failed" in desk.rollcast("smoke_test", "--root_dir=file", status=1)
