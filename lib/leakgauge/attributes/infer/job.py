"""Running `infer` from start to end, and saving its tables about persons."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.arrays import Flags
from leakgauge.attributes.attacker import GraphAttacker, Scores
from leakgauge.attributes.guesses import MethodGuesses
from leakgauge.attributes.infer.findings import (
    InferFindings,
    as_number,
    break_down,
    measure_exposure,
)
from leakgauge.attributes.infer.page import page
from leakgauge.attributes.judging import (
    AttributeJudgement,
    attack_attribute,
    caveats_of_all,
    worst_of,
)
from leakgauge.attributes.labels import Roles
from leakgauge.attributes.methods import (
    ATTACKS,
    choose_rule,
    rule_name,
    run_methods,
    theorem_2_bound,
    theorem_3_bound,
)
from leakgauge.attributes.priors import prior_models
from leakgauge.attributes.rounds import (
    AttributePlan,
    GraphSource,
    LoadedGraph,
    load,
    open_inputs,
    plan_attributes,
)
from leakgauge.attributes.scoring import Measurement
from leakgauge.attributes.settings import BASELINE, InferSettings
from leakgauge.attributes.stacked.explaining import (
    EXPLANATIONS,
    EvidenceWeight,
    evidence_weights,
    explain,
)
from leakgauge.attributes.stacked.scoring import StackedSummary, top_model
from leakgauge.engines.engine import Pieces, SavedTable
from leakgauge.errors import InputError
from leakgauge.graph.network import Graph, describe_engine
from leakgauge.graph.propagation import PropagationTrace
from leakgauge.graph.published import PROMISES, possible_attributes
from leakgauge.outcome import Outcome, Run
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.runs.storage import Location
from leakgauge.sentences import quoted

PREDICTIONS = pa.schema(
    {
        **dict.fromkeys(["method", "user", "value"], pa.string()),
        "score": pa.float64(),
        "rank": pa.int32(),
        **dict.fromkeys(["is_target", "has_evidence", "saturated"], pa.bool_()),
    }
)
ESTIMATES = pa.schema(
    {"method": pa.string(), "user": pa.string(), "estimate": pa.float64(), "is_target": pa.bool_()}
)
MIN_COLUMN_SHARE = 0.2  # of the evidence, from which withholding a column is the next step
_ATTRIBUTE = pa.field("attribute", pa.string())  # a further column, if there are several

_Measured = list[tuple[str, Measurement | None]]  # each attribute, with one of its measurements


def run(settings: InferSettings, run: Run) -> Outcome:
    return infer_from(*open_inputs(settings, run), settings, run)


def infer_from(
    source: GraphSource,
    targets: SavedTable | None,
    settings: InferSettings,
    run: Run,
    is_generated: bool = False,
) -> Outcome:
    findings = audit(load(source, targets, settings, run.workspace), settings, run.per_person)
    return Outcome(findings, page(findings, settings, is_generated), is_generated=is_generated)


def audit(loaded: LoadedGraph, settings: InferSettings, out: Location | None) -> InferFindings:
    """Save `predictions`, and any `estimates` and `explanations`, in `out`; return the figures."""
    plans = plan_attributes(loaded, settings)
    explained = _find_users(loaded.graph, plans, settings.explain)
    audits = [_AttributeAudit(loaded, plan, explained) for plan in plans]
    if out is not None:
        _save_guesses(loaded, audits, out)
        if settings.explain:
            _save_explanations(audits, out)
    judgements = [each.judgement for each in audits]
    by_attribute = {each.plan.attribute: each.findings() for each in audits}
    worst = worst_of(judgements)
    return replace(
        by_attribute[worst.attribute],
        risk=worst.assessment.risk,
        risks=worst.assessment.risks,
        caveats=[*loaded.caveats, *caveats_of_all(judgements)],
        attributes=by_attribute if len(by_attribute) > 1 else {},
    )


class _AttributeAudit:
    """Runs one attribute's rounds, and notes what their signals tell before those are let go."""

    def __init__(
        self, loaded: LoadedGraph, plan: AttributePlan, explained: Mapping[str, dict[int, str]]
    ) -> None:
        self._loaded, self.plan, self._explained = loaded, plan, explained
        self.reasons: list[pa.Table] = []
        self._evidence: list[EvidenceWeight] = []
        # These have an entry for each fold's round on the exact value, if it computed them.
        self._traces: defaultdict[str, list[PropagationTrace]] = defaultdict(list)
        self._priors: list[dict[str, Any]] = []
        self._stackings: list[StackedSummary] = []
        self.judgement = attack_attribute(plan, loaded.graph, self._scores)

    def _scores(self, planned: GraphAttacker) -> dict[str, Scores]:
        attacker = replace(planned)
        scores = run_methods(attacker)
        if planned.training.scale is None:
            self._note_training(attacker)
        # The evidence is weighed in the first fold only. That on a number replaces the other.
        if "stacked" in scores and any(planned is each.attacker for each in self.plan.first_rounds):
            self._evidence = attacker.get(evidence_weights) or self._evidence
        if users := self._explained.get(attacker.label):
            self.reasons.append(explain(attacker, users))
        return scores

    def _note_training(self, attacker: GraphAttacker) -> None:
        computed = attacker.computed
        for name, attack in ATTACKS.items():
            if attack in computed and (trace := computed[attack].trace):
                self._traces[name].append(trace)
        if prior_models in computed and attacker.links.shape.behaviors:
            models = attacker.get(prior_models)
            self._priors.append({"iterations": models.iterations, "converged": not models.caveats})
        if top_model in computed:
            self._stackings += attacker.get(top_model).answers

    def findings(self) -> InferFindings:
        """What describes the training is the first fold's, unless another's did not converge."""
        judgement, attacker = self.judgement, self.plan.categories[0].attacker
        measured, assessment, shape = (
            judgement.categories,
            judgement.assessment,
            attacker.links.shape,
        )
        methods, rule = measured.methods, choose_rule(attacker.settings, shape)
        scored = {
            name: counts
            for name, counts in sorted(measured.counted.items())
            if name != BASELINE and methods[name].top_k
        }
        evidence = self._evidence if assessment.risk and assessment.risk.low > 0 else []
        names = (column.name for column in attacker.links.columns if column.is_kept)
        no_priors = {"iterations": [], "converged": True}
        doubts = [caveat for caveat in self._loaded.caveats if caveat.severity == "doubt"]
        return InferFindings(
            attribute=judgement.attribute,
            risk=assessment.risk,
            caveats=[*doubts, *judgement.caveats],
            risks=assessment.risks,
            headline=assessment.headline,
            groups=assessment.groups,
            not_covered=judgement.not_covered,
            counts=measured.counts,
            graph=shape.describe(),
            values=[
                {"value": value, "training_users": holders}
                for value, holders in measured.values.items()
                if holders >= LEAST_PEOPLE
            ],
            strongest_method=measured.strongest_method,
            methods=methods,
            numbers=as_number(judgement.numbers),
            breakdowns={name: break_down(scored[name], measured.values) for name in scored},
            exposure=measure_exposure(scored["stacked"]) if "stacked" in scored else None,
            stacking=min(self._stackings, key=lambda summary: summary.converged, default=None),
            evidence=evidence,
            order_risk=judgement.order_risk,
            leaking_column=_leaking_column(judgement, evidence, attacker),
            columns=list(dict.fromkeys(filter(None, names))),
            folds=len(measured.guesses),
            other_attributes=attacker.other_attributes.names if attacker.other_attributes else [],
            directed=self._loaded.graph.directed,
            homophily={
                "rule": rule_name(attacker.settings),
                "strength": rule.homophily,
                "clipped": rule.clipped,
                "theorem_2_bound": theorem_2_bound(shape),
                "theorem_3_bound": theorem_3_bound(shape),
            },
            priors=min(self._priors, key=lambda priors: priors["converged"], default=no_priors),
            engine=describe_engine(self._loaded.engine_name, self._loaded.engine, shape),
            propagation={
                name: min(traces, key=lambda trace: trace.converged)
                for name, traces in self._traces.items()
            },
        )


def _leaking_column(
    judgement: AttributeJudgement, evidence: Sequence[EvidenceWeight], attacker: GraphAttacker
) -> str | None:
    """What the attack that found the risk relied on, or else a column that adds much to it."""
    risk, headline = judgement.assessment.risk, judgement.assessment.headline
    if not (risk and headline and risk.low > 0):
        return None
    names = [
        column.name
        for column in attacker.links.columns
        if headline.attack in (column.words, f"lookup by {column.words}")
    ]
    names += [weight.column for weight in evidence if weight.share >= MIN_COLUMN_SHARE]
    if judgement.order_risk and judgement.order_risk.low > (attacker.settings.max_risk or 0):
        names.append("order")
    name = next(filter(None, names), None)
    others = attacker.other_attributes.names if attacker.other_attributes else []
    attributes = [judgement.attribute, *others, *possible_attributes(attacker.settings.withheld)]
    return f"graph.{name}" if name in PROMISES and name in attributes else name


def _find_users(
    graph: Graph, plans: Sequence[AttributePlan], names: Sequence[str]
) -> dict[str, dict[int, str]]:
    """The named users whom each round predicts for: by the round's name, their ids and names."""

    def search(users: pa.Table, roles: Roles) -> dict[int, str]:
        is_named = pc.is_in(users["user"], pa.array(names)).to_numpy()
        rows = np.flatnonzero(is_named & roles.is_predicted).tolist()
        return {roles.span[row]: users["user"][row].as_py() for row in rows}

    found: dict[str, dict[int, str]] = {}
    if not names:
        return found
    for plan in plans:
        for attacker, split in plan.categories:
            with attacker.stage("find users") as stage:
                parts = stage.engine.ask(search, graph.users, split.roles)
            found[attacker.label] = {id_: name for part in parts for id_, name in part.items()}
    known = {name for users in found.values() for name in users.values()}
    if lacking := [name for name in names if name not in known]:
        raise InputError(
            f"--explain names {quoted(lacking)}, but takes only users of the graph who are "
            "predicted for: targets, or without --targets those who are undisclosed or held out"
        )
    return found


def _save_explanations(audits: Sequence[_AttributeAudit], out: Location) -> None:
    several = len(audits) > 1
    tables = [
        _of_attribute(each.plan.attribute if several else None, table)
        for each in audits
        for table in each.reasons
    ]
    schema = EXPLANATIONS.append(_ATTRIBUTE) if several else EXPLANATIONS
    (out / "explanations").write_rows(tables, schema=schema)


def _save_guesses(loaded: LoadedGraph, audits: Sequence[_AttributeAudit], out: Location) -> None:
    """Save `predictions` and, if any attribute is a number, `estimates`."""
    several = len(audits) > 1
    exact: _Measured = [(each.plan.attribute, each.judgement.categories) for each in audits]
    banded: _Measured = [(each.plan.attribute, each.judgement.numbers) for each in audits]
    for table, schema, make_rows, measurements in [
        ("predictions", PREDICTIONS, _prediction_rows, exact),
        ("estimates", ESTIMATES, _estimate_rows, banded),
    ]:
        rounds: list[tuple[str | None, list[str]]] = []
        inputs: list[Pieces[Any]] = []
        for attribute, measured in measurements:
            if measured:
                for guesses, roles in measured.guesses:
                    rounds.append((attribute if several else None, list(measured.values)))
                    inputs += [guesses, roles]
        if rounds:
            with loaded.engine.stage(f"save {table}") as stage:
                stage.save(
                    partial(_rows_of_chunk, make_rows, rounds),
                    loaded.graph.users,
                    *inputs,
                    schema=schema.append(_ATTRIBUTE) if several else schema,
                    location=out / table,
                )


def _rows_of_chunk(
    make_rows: Callable[..., pa.Table],
    rounds: Sequence[tuple[str | None, list[str]]],
    users: pa.Table,
    *pieces: Any,
) -> Iterator[pa.Table]:
    """`rounds` has each round's attribute and values. The pieces are the first round's guesses and
    roles, and then the next's."""
    for (attribute, values), guesses, roles in zip(rounds, pieces[::2], pieces[1::2], strict=True):
        # In the order of `MethodGuesses`.
        names = pa.concat_tables([users.filter(roles.is_predicted), roles.unknown_targets])["user"]
        unknown = np.ones(len(roles.unknown_targets), bool)
        is_target = np.append(roles.is_target[roles.is_predicted], unknown)
        for method, guessed in guesses.items():
            yield _of_attribute(attribute, make_rows(method, guessed, names, is_target, values))


def _prediction_rows(
    method: str, guessed: MethodGuesses, names: pa.ChunkedArray, is_target: Flags, values: list[str]
) -> pa.Table:
    rows, ranks = (grid.ravel() for grid in np.indices(guessed.positions.shape))
    columns = [
        pa.repeat(method, len(rows)),
        names.take(rows),
        pa.array(values).take(guessed.positions.ravel()),
        guessed.scores.ravel(),
        ranks + 1,
        is_target[rows],
        guessed.has_evidence[rows],
        guessed.saturated[rows],
    ]
    return pa.table(columns, schema=PREDICTIONS)


def _estimate_rows(
    method: str, guessed: MethodGuesses, names: pa.ChunkedArray, is_target: Flags, _: list[str]
) -> pa.Table:
    columns = [pa.repeat(method, len(names)), names, guessed.numbers, is_target]
    return pa.table(columns, schema=ESTIMATES)


def _of_attribute(name: str | None, table: pa.Table) -> pa.Table:
    return table if name is None else table.append_column(_ATTRIBUTE, pa.repeat(name, len(table)))
