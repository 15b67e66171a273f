"""The tests that every back end passes, on the Metal source under ASan."""

from test_nearest import (  # noqa: F401
    test_an_image_cut_into_pieces_is_the_same,
    test_each_channel_is_blended_with_its_fill,
    test_each_channel_of_a_failed_image_has_its_fill,
    test_nearest_only_moves_what_the_other_options_make,
)
from test_options import *  # noqa: F403
from test_resize import *  # noqa: F403
from test_streams import *  # noqa: F403
