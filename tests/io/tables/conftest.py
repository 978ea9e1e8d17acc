import pytest

from gpucluster._io.delimited_text.reader import TextOptions
from gpucluster._io.tables.readers import TextTable


@pytest.fixture
def open_table(tmp_path):
    def write_and_open(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return TextTable(tmp_path / name, TextOptions(**options))

    return write_and_open
