"""Compare the speed of sysannotate with that of perf annotate."""

from measure import BIN, measure_best_time, measure_time


def compare_annotate(name, ours, theirs, print_result):
    """Time both tools on all functions that have samples, without and then with source."""
    for flags, perf_flags, target in [(["-a"], ["--no-source"], 2), (["-a", "-s"], [], 2)]:
        command = [BIN / "sysannotate", "--session-dir", ours.path, *flags]
        first = measure_time(*command)
        peer = 1e3 * measure_best_time("perf", "annotate", "--stdio", *perf_flags, "-i",
                                       theirs.path)
        print_result(name, f"sysannotate {' '.join(flags)}, ms", 1e3 * measure_best_time(*command),
                     target, peer)
        print_result(name, "  the first time, ms", 1e3 * first, theirs=peer)
