import pytest
from support.stories import Story


@pytest.fixture
def story(world, store):
    return Story(world, store)
