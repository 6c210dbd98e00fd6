"""Arguments that `vad-ros` handles before it runs a subcommand."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from vad_ros.cli.main import main

PACKAGE_XML_PATH = Path(__file__).parents[2] / 'package.xml'


def test_version_matches_package_xml(capsys):
    with pytest.raises(SystemExit, match='0'):
        main(['--version'])
    expected_version = ElementTree.parse(PACKAGE_XML_PATH).findtext('version')
    assert capsys.readouterr().out == f'vad_ros {expected_version}\n'


def test_second_model_is_rejected_by_commands_other_than_evaluate(capsys):
    with pytest.raises(SystemExit):
        main(['run', 'a.mp4', '--output', 'a.csv', '--model', 'a', '--model', 'b'])
    assert 'specified too many times' in capsys.readouterr().err
