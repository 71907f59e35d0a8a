import pytest

from keras_rcnn_tx.cli import main


@pytest.fixture
def command(capsys):
    def command(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        return capsys.readouterr()

    return command
