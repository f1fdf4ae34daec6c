"""One tier on one device. golden/private/tiers.bzl makes a target of this file for each pair."""

# needs: ops

import os
from pathlib import Path

import pytest

from gfxforge.golden.bundles.bundle import bundles_under
from gfxforge.golden.bundles.execute import check_bundle

TIER = Path(os.environ["GFXFORGE_GOLDEN_TIER"])


@pytest.mark.parametrize("bundle", bundles_under(TIER), ids=lambda bundle: "/".join(bundle.folder.parts[-3:]))
def test_bundle(bundle):
    verdict = check_bundle(bundle, os.environ["GFXFORGE_PROBE_DEVICE"])
    assert verdict.state == "passed", verdict.detail
