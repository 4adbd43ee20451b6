import pytest
from agent import answer


@pytest.mark.playhead
def test_tracks_an_order():
    text, used = answer("Where is my order A-1042?")
    assert used == ["find_order", "track_parcel"]
    assert "Thursday" in text
