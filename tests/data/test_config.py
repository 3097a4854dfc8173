import pytest

from hindsight_jax.errors import UserError
from hindsight_jax.training.config_files import load_config


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("data.train", ""),
        ("data.holdout", 1),
        ("data.workers", 1.5),
        ("data.max_broken", float("nan")),
        ("augment.crop_area", 0),
        ("augment.flip", "no"),
        ("augment.mixup", True),
    ],
)
def test_a_wrong_value_is_refused_by_name(field, value):
    with pytest.raises(UserError, match=field):
        load_config("finetune:tiny", {field: value})
