package(default_visibility = ["//visibility:public"])

py_library(
    name = "rollcast_lib",
    srcs = glob(["distributed/**/*.py"]),
    data = glob(["gin/*.gin"]),
)

[
    py_binary(
        name = command,
        srcs = ["distributed/binaries/%s.py" % command],
        deps = [":rollcast_lib"],
    )
    for command in [
        "certificates",
        "collector",
        "compare",
        "deploy",
        "evaluator",
        "export",
        "learner",
        "play",
        "pretrain",
        "replay_server",
        "replica",
        "set",
        "settings",
        "status",
        "sweep",
        "train",
        "variable_server",
        "weights_relay",
    ]
]

# `bazel run` runs it too. The run directory is the test's undeclared outputs.
py_test(
    name = "smoke_test",
    size = "medium",
    srcs = ["distributed/binaries/smoke_test.py"],
    deps = [":rollcast_lib"],
)

py_library(
    name = "test_support",
    testonly = True,
    srcs = glob(
        ["tests/**/*.py"],
        exclude = ["tests/**/test_*.py"],
    ),
    data = ["pyproject.toml"] + glob([
        "examples/**",
        "tests/compatibility/releases/**",
        "tests/**/*.toml",
        "tests/**/*.txt",
    ]),
    deps = [":rollcast_lib"],
)

# The tests in tests/deploy, tests/manual and at the top of tests/ check the checkout itself: see scripts/test.
[
    py_test(
        name = "%s_tests" % folder,
        size = "large",
        srcs = ["tests/bazel_main.py"] + glob(["tests/%s/**/test_*.py" % folder]),
        args = ["tests/%s" % folder],
        main = "tests/bazel_main.py",
        deps = [":test_support"],
    )
    for folder in [
        "algorithms",
        "api",
        "binaries",
        "compatibility",
        "config",
        "coordination",
        "envs",
        "faults",
        "integration",
        "process",
        "reporting",
        "roles",
        "storage",
        "transport",
    ]
]
