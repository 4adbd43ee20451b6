"""Run a campaign, and print what became of its calls. Exits with 1 if a promise was broken."""

import argparse
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from campaign.run import KINDS, Campaign
from campaign.verdict import Verdict


def main():
    parser = argparse.ArgumentParser(prog="python -m campaign", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=300, help="the round that is under way then is finished")
    parser.add_argument("--no-mount", action="store_true", help="fill the disk by a file-size limit, even as root")
    options = parser.parse_args()

    folder, say = Path(tempfile.mkdtemp(prefix="playhead-campaign-")), partial(print, file=sys.stderr)
    say(f"Working in {folder}, which is kept if the campaign fails.")
    campaign = Campaign(folder, options.seed)
    try:
        campaign.run(options.seconds, mount=not options.no_mount, progress=say)
    finally:
        (folder / "output.log").write_text(campaign.ledger.output, encoding="utf-8")
    verdict = Verdict(campaign.server, campaign.ledger)

    print(f"Seed {options.seed}. The disk was filled by {campaign.disk.kind}.")
    print("Met:", ", ".join(f"{kind.replace('_', ' ')} {campaign.ledger.met[kind]}" for kind in KINDS))
    for fate, count in [("calls", verdict.fates.total()), *verdict.fates.most_common(), *verdict.counts.items()]:
        print(f"{count:8,}  {fate}")
    print(*verdict.problems[:50], f"{len(verdict.problems)} problems.", sep="\n")
    if verdict.problems:
        sys.exit(1)
    shutil.rmtree(folder)


main()
