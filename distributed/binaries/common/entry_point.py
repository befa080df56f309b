"""What every binary does around its own work: flags, logging, signals and the exit status."""

import contextlib
import functools
import importlib
import logging
import os
import sys
import traceback
import types
from collections.abc import Callable

from distributed.binaries.common.command_line import command_name, parse_command_line
from distributed.binaries.common.flag_values import FLAGS
from distributed.config import errors
from distributed.config.credentials import hide_credentials
from distributed.config.user_code import take_over_process
from distributed.envs.adapters.rendering import install_gl_selection
from distributed.process import installation, startup
from distributed.process.launcher_link import launcher
from distributed.process.shutdown import Signalled, exit_with, raise_on_signals


def run_binary(main: Callable[..., None], *, takes_arguments: bool = False) -> None:
    """Runs `main` as an absl app, and never returns. It may take the words that are no flags."""
    startup.ignore_closed_pipes()
    _start_again_if_unfit(command_name())
    startup.prepare_imports()
    if folder := os.environ.pop("BUILD_WORKING_DIRECTORY", None):  # `bazel run` starts elsewhere.
        os.chdir(folder)
    _absl_app().run(
        lambda argv: exit_with(_fault_of(functools.partial(main, *argv[1:]))),
        flags_parser=functools.partial(_parse_flags, takes_arguments=takes_arguments),
    )


def _start_again_if_unfit(command: str) -> None:
    """Replaces a process that cannot do its job, before it reads flags that may be in a pipe."""
    if command in installation.SERVER_COMMANDS and not installation.has_reverb():
        with contextlib.suppress(errors.SettingsError):  # `check_platform` reports that.
            startup.hand_over_to_server_python(command)
    is_forked = "tensorflow" in sys.modules
    if is_forked and command == "learner" and "--tpu=local" in sys.argv:
        startup.start_again(sys.executable, command, os.environ)  # libtpu loads with TensorFlow.


def _absl_app() -> types.ModuleType:
    """Imports `absl.app`, and leaves its debugger, of 1.4 MB, until a flag asks for that."""
    later = types.ModuleType("pdb")
    vars(later)["__getattr__"] = lambda name: getattr(importlib.import_module("pdb"), name)
    debugger = sys.modules.setdefault("pdb", later)
    app = importlib.import_module("absl.app")
    if debugger is later:
        del sys.modules["pdb"]
    return app


def _parse_flags(argv: list[str], *, takes_arguments: bool) -> list[str]:
    try:
        unused = parse_command_line(argv)
    except errors.SettingsError as error:
        exit_with(error)
    if unused and not takes_arguments:
        exit_with(errors.SettingsError(f"{unused[0]!r} is no flag. Write flags as --name=value."))
    take_over_process()
    install_gl_selection()
    return [argv[0], *unused]


def _fault_of(main: Callable[[], None]) -> errors.RollcastError | None:
    raise_on_signals()
    for handler in logging.getLogger().handlers:
        handler.addFilter(_filter_credentials)
    logging.getLogger("distributed").addHandler(_WarningsToLauncher(logging.WARNING))
    try:
        installation.check_platform(command_name())
        _choose_devices(command_name())
        main()
        if sys.stdout:
            sys.stdout.flush()
    except errors.RunOver:
        logging.info("The run is over.")
    except Signalled as signalled:
        return errors.Interrupted(signalled.signal_number)
    except errors.RollcastError as error:
        return error
    except OSError as error:
        return errors.RollcastError(errors.explain_os_error(error))
    except Exception as error:
        sys.stderr.write(hide_credentials(traceback.format_exc()))
        return errors.RollcastError(f"{type(error).__name__}: {error}")
    return None


def _choose_devices(command: str) -> None:
    """Leaves the accelerators to the role that trains on them, before any module of the user's."""
    trains = command in ("learner", "pretrain")
    given = FLAGS.flag_values_dict() if trains else {}
    if given.get("use_gpu"):
        startup.log_gpu_libraries()
    elif given.get("tpu") == "local":
        startup.claim_tpu()
    is_ours = trains or command in ("evaluator", "export", *installation.SERVER_COMMANDS)
    if is_ours and not given.get("use_gpu"):
        startup.hide_accelerators()


def _filter_credentials(record: logging.LogRecord) -> bool:
    with contextlib.suppress(TypeError, ValueError):  # The handler reports a bad format itself.
        record.msg, record.args = hide_credentials(record.getMessage()), ()
    return True


class _WarningsToLauncher(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        launcher().tell("note", text=hide_credentials(record.getMessage()))
