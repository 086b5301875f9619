import pytest

from allotd.events.selectors import allows


@pytest.mark.parametrize(
    ("asked", "model"),
    [
        ("NVIDIA-H100-80GB-HBM3", "H100-80GB-HBM3"),
        ("H100-80GB-HBM3", "NVIDIA H100 80GB HBM3"),
        ("nvidia_h100_80gb_hbm3", "NVIDIA-H100-80GB-HBM3"),
        ("a100", "A100"),
        ("a100", "A100-SXM4-80GB"),
        ("a100_80gb", "A100-80GB-PCIe"),
        ("a100-sxm", "A100-SXM4-40GB"),
        ("h100", "H100-PCIe"),
        ("t4", "Tesla-T4"),
        ("rtx2080ti", "GeForce-RTX-2080-Ti"),
        ("a6000", "RTX-A6000"),
        ("tesla", "Tesla"),
        (("a100", "t4"), "A100-PCIE-40GB+Tesla-T4"),
        ("a100+t4", "A100+T4"),
    ],
)
def test_a_model_matches_however_it_is_spelled(asked, model):
    assert allows("gpu.model", asked, model)


@pytest.mark.parametrize(
    ("asked", "model"),
    [
        ("A10", "A100"),
        ("A100", "A10"),
        ("A10", "A10G"),
        ("L40", "L40S"),
        ("V100", "Tesla-V100S-PCIE-32GB"),
        ("H200", "GH200-480GB"),
        ("H100", "H100-NVL"),
        ("H100-NVL", "H100"),
        ("H100-PCIe", "H100-80GB-HBM3"),
        ("A100-80GB", "A100-SXM4-40GB"),
        ("A100-80GB", "A100"),
        ("A100", "A100-SXM4-40GB-MIG-1g.5gb"),
        ("RTX-3090", "GeForce-RTX-3090-Ti"),
        ("Quadro-RTX-6000", "RTX-6000-Ada-Generation"),
        ("A100", "A100+T4"),
        ("nvidia", "Tesla"),
        ("", "A100"),
        ("A100", None),
    ],
)
def test_a_model_matches_no_other(asked, model):
    assert not allows("gpu.model", asked, model)


def test_other_labels_compare_exactly():
    assert allows("rack", ("a", "b"), "b")
    assert not allows("rack", "a", "A")
    assert not allows("rack", "ab", "a")
