"""An agent analyses a file, recovers from its own mistake, and returns a plot: sales.png."""

from pathlib import Path

from crannog import Sandbox

SALES = "month,region,units\n1,north,12\n1,south,7\n2,north,15\n2,south,11\n3,north,14\n3,south,19\n"


def model(transcript: list[str]) -> str:
    """Stands in for a language model: it reads what has happened, and writes the next cell."""
    if not transcript:
        return "import pandas as pd\nsales = pd.read_csv('sales.csv')\nsales.groupby('area').units.sum()"
    if "KeyError" in transcript[-1]:
        return "sales.head()"
    return "sales.pivot(index='month', columns='region', values='units').plot(title='Units sold');"


with Sandbox.create(profile="code-interpreter-v1", network="deny-all") as sandbox:
    sandbox.files.write("sales.csv", SALES)
    transcript: list[str] = []
    plots: list[bytes] = []
    while not plots and len(transcript) < 10:
        cell = sandbox.run_code(model(transcript), timeout=120)
        transcript.append(cell.error.traceback if cell.error else cell.stdout + (cell.text or ""))
        plots = [result.png for result in cell.results if result.png]

Path("sales.png").write_bytes(plots[0])
print(f"Wrote sales.png after {len(transcript)} cells")
