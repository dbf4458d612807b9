import shutil

import pytest

from tools.browser import npm

# Disables the minor and moderate rules for speed. Only `_audit` has their impact before a run.
_RUN_AXE_SCRIPT = """async content => {
  const minorRules = axe._audit.rules.filter(rule => ['minor', 'moderate'].includes(rule.impact));
  const rules = Object.fromEntries(minorRules.map(({id}) => [id, {enabled: false}]));
  return (await axe.run(content, {rules, resultTypes: ['violations'], preload: false})).violations;
}"""


def require_npm():
    if not shutil.which("npm"):
        pytest.skip(npm.MISSING_NPM_MESSAGE)


def get_axe_script():
    require_npm()
    return npm.fetch_package("axe-core", "4.14.2") / "axe.min.js"


def find_serious_violations(page, selector):
    """Return axe-core's serious and critical violations in the elements that match `selector`."""
    if not page.evaluate("() => 'axe' in window"):
        page.add_script_tag(path=get_axe_script())
    return [
        (rule["id"], node["html"][:200], node["failureSummary"][-250:])
        for rule in page.evaluate(_RUN_AXE_SCRIPT, selector)
        for node in rule["nodes"][:3]
    ]
