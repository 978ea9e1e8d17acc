import pytest

from gpucluster import graph


@pytest.fixture
def read_graph(tmp_path):
    def write_and_read(content, name="edges.txt", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return graph.read(tmp_path / name, **options)

    return write_and_read
