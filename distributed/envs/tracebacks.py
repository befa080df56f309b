"""Shows a fault in a user's environment without Rollcast's own frames."""

import os
import traceback

_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


def own_traceback(error: BaseException) -> str:
    """Returns the traceback of `error` from the first frame that is the environment's."""
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(_OWN_FOLDER):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()
