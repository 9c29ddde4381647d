import runpy
from pathlib import Path


def test_the_table_in_the_docs_is_what_the_providers_declare():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/generate-providers"))
    assert script["TABLE"].search(script["PAGE"].read_text())[0] == script["table"]()
