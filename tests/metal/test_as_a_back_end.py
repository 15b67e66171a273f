"""The tests that every back end passes, on the Metal source under ASan."""

from test_options import *  # noqa: F403
from test_resize import *  # noqa: F403
from test_streams import *  # noqa: F403
