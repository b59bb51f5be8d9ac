"""Unique output names."""

import cProfile
import pstats

from freqkit.inference.output_paths import assign_output_paths


def get_output_names(inputs, out="out"):
    return [path.as_posix() for (path,) in assign_output_paths(inputs, out, [".png"]).values()]


def test_equal_names_get_different_outputs(write_inputs):
    files = write_inputs("a/x.png", "b/x.png", "b/X.jpg", "c/a/x.png", "b/y.png")
    assert get_output_names(files) == ["out/a/x.png", "out/b/x.png", "out/b/X-2.png", "out/a/x-2.png", "out/y.png"]


def test_subdirectories_are_kept_and_earlier_results_are_skipped(write_inputs):
    write_inputs("in/v1.0.png", "in/deep/x.jpg", "in/out/old.png")
    assert sorted(get_output_names(["in"], "in/out")) == ["in/out/deep/x.png", "in/out/v1.0.png"]


def test_naming_equal_names_takes_a_linear_number_of_calls():
    def count_calls(file_count):
        with cProfile.Profile() as profile:
            output_names = get_output_names([f"{index}/images/a.jpg" for index in range(file_count)])
        assert len(set(output_names)) == file_count and output_names[-1] == f"out/images/a-{file_count}.png"
        return pstats.Stats(profile).total_calls

    assert count_calls(3000) < 11 * count_calls(300)
