import pytest

from fastproxy.errors import OperatorError
from fastproxy.services.cluster.node import restore_cluster_state, save_cluster_state
from fastproxy.state.board import Board
from fastproxy.state.datadir import DataDir


def restored_nodes(data_dir):
    board = Board.create(data_dir.board, 1)
    restore_cluster_state(data_dir, board)
    return board.membership.nodes[0]


def test_a_node_remembers_its_cluster_unless_the_file_was_cut_short(tmp_path):
    data_dir = DataDir(tmp_path)
    assert restored_nodes(data_dir) == 1
    save_cluster_state(data_dir, 3, {})
    assert restored_nodes(data_dir) == 3
    data_dir.cluster.write_bytes(b"")
    assert restored_nodes(data_dir) == 1


def test_a_newer_format_is_refused(tmp_path):
    data_dir = DataDir(tmp_path)
    data_dir.cluster.write_text('{"format": 2}')
    with pytest.raises(OperatorError, match="has format 2, and this release reads up to 1"):
        restored_nodes(data_dir)
