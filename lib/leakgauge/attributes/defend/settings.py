"""The options of `defend`."""

from __future__ import annotations

from collections.abc import Sequence

from leakgauge.attributes.defend.remedies import REMEDIES
from leakgauge.attributes.settings import InferSettings
from leakgauge.errors import InputError, require
from leakgauge.levels import MAX_LEVELS, parse_specs, split_specs
from leakgauge.options import Spaced, Switch, Text, fixed, option


class DefendSettings(InferSettings):
    """Try remedies on a graph, and find the cheapest that is enough.

    The attacker is trained anew each time. The verdict is that of the best remedy under
    --max-risk, and not of the graph as it is.
    """

    job = "defend"
    example = "--graph store --attribute city --defense hide-edges --max-risk 0.2 --out remedies"

    defense: Sequence[str] = option(
        f"Of {', '.join(REMEDIES)}, with shares as in decoys:50%,200%. By default, all. Without a "
        "share, it searches for the least that passes --max-risk, or tries a few.",
        Spaced(Text("SPEC")),
        default=(),
    )
    write_tables: bool = option(
        "Write the tables as the cheapest remedy that passes leaves them.", Switch(), default=False
    )
    explain: Sequence[str] = fixed(default=())

    def check(self) -> None:
        super().check()
        shares = [share for _, share in self.remedies]
        is_chosen = self.max_risk is not None or (len(shares) == 1 and None not in shares)
        if self.write_tables:
            require(
                {
                    "--write-tables needs --max-risk, or a single level of --defense": is_chosen,
                    "--write-tables writes about persons, which --summary-only rules out": (
                        not self.summary_only
                    ),
                }
            )

    @property
    def remedies(self) -> list[tuple[str, float | None]]:
        """Each remedy and the share of rows that it changes, or None if the job is to choose."""
        remedies: list[tuple[str, float | None]] = []
        for text in split_specs(self.defense or tuple(REMEDIES)):
            if text.lower() in REMEDIES:
                remedies.append((text.lower(), None))
                continue
            for spec in parse_specs([text], ("none", *REMEDIES)):
                if share := spec.level / 100 if spec.is_percent else spec.level:
                    _check_share(spec.kind, share)
                    remedies.append((spec.kind, share))
        if len(remedies) > MAX_LEVELS:
            raise InputError(f"the defenses have more levels than the limit of {MAX_LEVELS:,}")
        return list(dict.fromkeys(remedies))


def _check_share(kind: str, share: float) -> None:
    remedy = REMEDIES[kind]
    if share > remedy.max_share or (share == 1 and "disclosures" in remedy.tables):
        raise InputError(
            f"the defense {kind} takes a share up to {remedy.max_share:g}, such as 0.5 or 50%, and "
            "some users must still disclose"
        )
