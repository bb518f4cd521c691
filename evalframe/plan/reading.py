"""Read an experiment into a plan, and name every problem that shows before any work starts."""

from collections.abc import Iterator

from evalframe.errors import Problems
from evalframe.experiment.schema import Experiment
from evalframe.formats.languages import LanguageKey
from evalframe.metrics.languages import LANGUAGE_FIGURES
from evalframe.plan.full import FullSet
from evalframe.plan.jobs import Group, Plan
from evalframe.plan.languages import key_warnings
from evalframe.plan.sets import read_set
from evalframe.plan.trial_set import TrialSet
from evalframe.scores.fusion import Logistic
from evalframe.sweep.points import Failures


def read_plan(experiment: Experiment, noted: Problems | None = None) -> Plan:
    """The sets, with no trained system's lists yet. Problems are raised, unless they can be `noted`."""
    problems, sets, sweep = noted or Problems(), [], experiment.sweep
    for name, protocol in experiment.trial_sets().items():
        with problems.caught():
            sets.append(own := read_set(experiment, name, protocol, problems))
            if protocol.hard:
                systems = [one for entry in experiment.systems for one in own.systems_of(entry)]
                systems, fusions = ([*dict.fromkeys(map(sweep.name_of, own))] for own in (systems, experiment.fusions))
                protocol.hard.compared(systems, [*systems, *fusions])
    for name, fusion in experiment.fusions.items():
        teachers = [one for one in sets if isinstance(fusion, Logistic) and fusion.on in (None, one.name)]
        problems.add(*(f"{one.title} has no labels for {name} to learn from." for one in teachers if not one.labelled))
    if len({one.protocol.task for one in sets}) > 1:
        if any(protocol.task for protocol in experiment.trial_sets().values()):
            problems.add("Some sets are of speakers and some of languages. Set one task in [protocol].")
        else:  # one set's files tell the task of all
            protocol = experiment.protocol.model_copy(update={"task": "language"})
            return read_plan(experiment.model_copy(update={"protocol": protocol}), noted)
    warnings = list(dict.fromkeys(text for one in sets for text in _warnings(one, experiment)))
    plan = Plan(experiment, [Group([one], []) for one in sets], warnings, failures=Failures(sweep))
    if sweep.points and not problems.found:
        problems.add(*_selection_faults(plan))
    if not noted:
        problems.raise_if_any()
    return plan


def _selection_faults(plan: Plan) -> Iterator[str]:
    select, judged = plan.experiment.select, plan.judged_set
    if not judged and select.model_fields_set:
        yield f"[select] needs labels, and {f'the set {select.on} has none' if select.on else 'no set has any'}."
    if judged and select.metric in LANGUAGE_FIGURES and not judged.of_languages:
        yield f"select.metric: {select.metric} is for languages."
    if isinstance(judged, FullSet) and select.metric == "cllr" and not judged.protocol.cllr:
        yield 'select.metric: with trials = "all", Cllr needs cllr = true.'


def _warnings(trial_set: TrialSet, experiment: Experiment) -> Iterator[str]:
    cost = trial_set.protocol.cost
    for file in trial_set.files:
        yield from file.notes
        if file.of_languages and not (trial_set.of_languages or experiment.trial_sets()[trial_set.name].task):
            yield f"{file.path} is scored as speakers. For languages give --task language, and else --task speaker."
    if trial_set.of_languages and isinstance(trial_set.key.file, LanguageKey):
        yield from key_warnings(trial_set.key.file)
    if trial_set.key.where != trial_set.protocol.where:
        yield f"The cost {cost.preset} takes only the trials whose data_source is {cost.data_source}."
    if not trial_set.labelled:
        yield f"{trial_set.title} has no label column, so it is scored but has no figures."
    elif cost.equalize and not trial_set.breakdown.equalized:
        yield (
            f"{trial_set.title} has none of the columns {', '.join(cost.equalize)}, so its figures are pooled. "
            f"Those of {cost.preset} are equalized over them, and will differ."
        )
