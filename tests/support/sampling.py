"""Select the test cases that run on the fake GPU, which is several times slower than the CPU."""

import zlib
from collections import defaultdict
from itertools import cycle

SAMPLED_DEVICES = ("fake-kernels", "fake-arrays")
# The results of these tests depend on the kernels, so every case runs on every device.
UNSAMPLED_PATHS = ("tests/backends/", "tests/support/", "tests/integration/test_hard_inputs.py")


def find_redundant_items(items):
    """Return the items on `SAMPLED_DEVICES` that are deselected without --exhaustive.

    The cases of a test function are assigned in turn to one of these devices, or to neither. They
    are ordered by a hash, so that the assignment is not correlated with a parameter.
    """
    cases_by_function = defaultdict(lambda: defaultdict(dict))
    for item in items:
        device_name = item.callspec.params.get("device") if hasattr(item, "callspec") else None
        if device_name in SAMPLED_DEVICES and not item.nodeid.startswith(UNSAMPLED_PATHS):
            function_name, _, case_id = item.nodeid.partition("[")
            case_key = zlib.crc32(case_id.replace(device_name, "").encode())
            cases_by_function[function_name][case_key][device_name] = item
    redundant_items = []
    for cases in cases_by_function.values():
        available = [name for name in SAMPLED_DEVICES if any(name in c for c in cases.values())]
        for (_, case), selected in zip(sorted(cases.items()), cycle([*available, None])):
            redundant_items += [item for name, item in case.items() if name != selected]
    return redundant_items
